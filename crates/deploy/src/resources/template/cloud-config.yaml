#cloud-config
# Azure fixes this when a VM is made, so it is the same for all. The rest of the set-up comes over SSH.
ssh_pwauth: false
disable_root: true
