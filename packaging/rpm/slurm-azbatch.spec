# Built by packaging/build-rpm, from the tree of `make install`.

# The programs are stripped already, and are the same bytes as in the Debian packages: one checksum fits both.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global unit slurm-azbatch.service
%global state_dir /var/lib/slurm-azbatch

Name: slurm-azbatch
Version: %{release_version}
Release: 1
Summary: Elastic Slurm on Azure Batch pools
License: MIT AND Apache-2.0 AND ISC AND BSD-3-Clause AND CDLA-Permissive-2.0 AND LGPL-2.1-or-later
Group: System/Management
AutoReqProv: no
Conflicts: azbatch-node
# Where one transaction installs a whole system, these must be there before the user is added.
OrderWithRequires: coreutils glibc-common shadow-utils systemd

%description
Lets a Slurm cluster rent its compute nodes from Azure Batch pools: VMs are
bought when jobs need them, and released when Slurm suspends their nodes.

This package is for the controller. It has Slurm's power saving programs, the
reconciler and its service, the administrator's command and the node agent.

%package -n azbatch-node
Summary: Start task that makes an Azure Batch VM a Slurm node
Group: System/Management
AutoReqProv: no

%description -n azbatch-node
The node agent of slurm-azbatch prepares a VM, learns its node name and runs
slurmd. This package is for VM images. It starts nothing by itself.

%prep

%build

%install
mkdir -p %{buildroot}
cp -a "%{tree}/." %{buildroot}
cd %{buildroot}
for package in slurm-azbatch azbatch-node; do
    install -D -m 644 -t usr/share/licenses/$package usr/share/doc/slurm-azbatch/LICENSE \
        usr/share/doc/slurm-azbatch/THIRD-PARTY-NOTICES
done
rm usr/share/doc/slurm-azbatch/LICENSE usr/share/doc/slurm-azbatch/THIRD-PARTY-NOTICES
gzip -9n usr/share/man/man?/*
chmod -R u+w,go=u-w .

# The scriptlets are in RPM's own Lua, so the package needs nothing, not even a shell. In a root that has no
# programs yet, their commands fail and do no harm.
%post -p <lua>
-- Slurm may come later. These are the ids that it has on Debian, and so on most VM images.
os.execute([[
    getent passwd slurm >/dev/null || {
        getent group slurm >/dev/null || groupadd --system --gid 64030 slurm
        useradd --system --uid 64030 --key SYS_UID_MAX=64030 --gid slurm --home-dir /nonexistent \
            --shell /sbin/nologin slurm
    }
    # Not one of the package's own folders, so that no removal takes it and no upgrade changes its owner.
    [ -e %{state_dir} ] || install -d -m 755 -o slurm -g "$(id -g slurm)" %{state_dir}
]])
local first_install = tonumber(arg[2]) == 1
if first_install then
    os.execute("systemctl --quiet enable %{unit} 2>/dev/null")
end
-- The reconciler may be stopped at any point, and no job depends on it.
if posix.access("/run/systemd/system") then
    os.execute([[
        systemctl daemon-reload
        config=/etc/slurm/azbatch.toml
        [ ! -e $config ] || slurm-azbatch --config $config package check-config || exit 0
        if [ -e $config ] && systemctl --quiet is-enabled %{unit}; then
            systemctl restart %{unit}
        else
            systemctl try-restart %{unit}
        fi
    ]])
end

%preun -p <lua>
local removal = tonumber(arg[2]) == 0
if removal then
    os.execute("systemctl --quiet disable --now %{unit} 2>/dev/null; slurm-azbatch package warn-of-vms")
end

%postun -p <lua>
-- Slurm fails every job whose prolog is missing, on the site's own nodes too.
local removal = tonumber(arg[2]) == 0
if removal then
    os.execute([[
        prolog=/usr/libexec/slurm-azbatch/prolog
        { cat /etc/slurm/*.conf; scontrol show config; } 2>/dev/null | grep -q "^Prolog.*$prolog" || exit 0
        mkdir -p "$(dirname $prolog)"
        ln -sf /bin/true $prolog
    ]])
end

%files
%license /usr/share/licenses/slurm-azbatch
%doc /usr/share/doc/slurm-azbatch
%dir /etc/slurm
%config(noreplace) /etc/slurm/azbatch.toml.example
/usr/bin/*
/usr/libexec/slurm-azbatch
/usr/lib/systemd/system/%{unit}
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/man/man?/*

%files -n azbatch-node
%license /usr/share/licenses/azbatch-node
%dir /usr/libexec/slurm-azbatch
/usr/libexec/slurm-azbatch/node-agent
/usr/share/man/man8/node-agent*

%changelog
* %{release_date} %{packager} - %{version}-%{release}
- Release %{version}.
