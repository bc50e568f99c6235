fn main() {
    slurm_azbatch::cli::prolog::main()
}
