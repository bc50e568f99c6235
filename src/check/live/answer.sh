#!/bin/sh
# Answers each argument, such as user:ada, with a line: this node's name, the question's number and the answer.
# A file server or a directory service that hangs must not hold up the other answers.
briefly() { timeout -k 1 15 "$@" 2>/dev/null; }

answer() {
    case $1 in
    name) briefly getent ahostsv4 "$2" | head -n 1 | cut -d ' ' -f 1 ;;
    user) briefly getent passwd -- "$2" | cut -d : -f 3 ;;
    folder) briefly test -d "$2" && echo yes ;;
    mount) briefly mountpoint -q -- "$2" && briefly stat -f -- "$2" >/dev/null && echo yes ;;
    gpus) echo "${SLURM_STEP_GPUS-}" | tr , '\n' | grep -c . ;;
    driver) command -v nvidia-smi >/dev/null && timeout -k 1 60 nvidia-smi -L 2>/dev/null | grep -c '^GPU ' ;;
    esac
}

number=0
for question; do
    echo "$SLURMD_NODENAME $number $(answer "${question%%:*}" "${question#*:}")"
    number=$((number + 1))
done
