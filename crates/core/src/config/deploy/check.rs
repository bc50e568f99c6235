//! Refuses a `[deploy]` that Azure would refuse half-way through, or that would leave the cluster open.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Component, Path};

use super::Deploy;
use super::role::Role;
use super::syntax::{
    export_option_problem, is_guid, is_made_of, is_user_name, lets_root_in, public_key_problem,
};
use crate::config::mistake::Mistake;
use crate::config::node_set::NodeSet;

/// rpcbind, NFS, slurmctld, slurmd, slurmdbd and MariaDB.
const CLOSED_PORTS: [u16; 6] = [111, 2049, 6817, 6818, 6819, 3306];
/// Lower ids go to the system, the administrator and Batch. The gap holds Slurm's, systemd's and nobody's, and
/// higher ones are lent to containers.
const USER_IDS: [RangeInclusive<u32>; 2] = [1100..=60_000, 65_536..=2_147_483_647];
/// The group `users`, which every distribution has, and which grants nothing.
const USERS_GROUP: u32 = 100;
/// Azure refuses these as the administrator's name.
const RESERVED_BY_AZURE: &str = "a actuser adm admin admin1 admin2 administrator aspnet backup console david guest \
    john owner root server sql support support_388945a0 sys test test1 test2 test3 user user1 user2 user3 user4 user5";
/// The share may hide none of these, nor be inside one. Batch keeps its own files under /mnt.
const SYSTEM_FOLDERS: &str = "/bin /boot /dev /etc /home /lib /lib64 /mnt/batch /mnt/resource /proc /root /run \
    /sbin /srv/azbatch /sys /tmp /usr /var";
const MAX_DISKS: u32 = 64;
const MAX_LOGINS: u32 = 100;
const MAX_INBOUND_RULES: usize = 100;

type Checked = Result<(), Mistake>;

fn require(holds: bool, key: &[&str], problem: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(Mistake::at(&[&["deploy"], key].concat(), problem.into())) }
}

fn azure_name(name: Option<&String>, key: &[&str]) -> Checked {
    let fits = name.is_none_or(|name| name.len() <= 80 && is_made_of(name, "_-.()") && !name.ends_with('.'));
    require(fits, key, "Azure refuses this name; use up to 80 letters, digits, hyphens and underscores")
}

impl Deploy {
    /// Checks the table and fills in what follows from it. Paths are relative to `folder`.
    pub(in crate::config) fn complete(&mut self, cluster: &str, folder: &Path) -> Checked {
        self.location = self.location.to_ascii_lowercase().replace(' ', "");
        self.file_server.address = self.network.file_server.address(0).into();
        if !self.file_server.disk_names.is_empty() {
            self.file_server.disks = self.file_server.disk_names.len().try_into().unwrap_or(u32::MAX);
        }
        let (ssh, scripts) = (&mut self.ssh, &mut self.scripts);
        let keys = [&mut ssh.public_key_file, &mut ssh.private_key];
        let scripts =
            [&mut scripts.file_server, &mut scripts.controller, &mut scripts.login, &mut scripts.node];
        for path in keys.into_iter().chain(scripts).flatten().chain(&mut self.packages) {
            *path = match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&*path),
            };
        }

        self.check_place(cluster)?;
        self.check_network()?;
        Role::ALL.into_iter().try_for_each(|role| self.check_servers(role))?;
        self.check_share()?;
        self.check_people()
    }

    fn check_place(&self, cluster: &str) -> Checked {
        let starts_well = cluster.starts_with(|c: char| c.is_ascii_alphanumeric());
        require(starts_well, &[], "machines are named after the cluster; start its name with a letter")?;
        let subscription_fits = self.subscription.as_deref().is_none_or(is_guid);
        require(
            subscription_fits,
            &["subscription"],
            "this is not a GUID; `az account show` prints it as id",
        )?;
        azure_name(Some(&self.resource_group), &["resource_group"])?;
        require(
            is_made_of(&self.location, ""),
            &["location"],
            "this is not a region; write it like \"eastus\"",
        )?;
        require(self.zone.is_none_or(|zone| (1..=3).contains(&zone)), &["zone"], "a zone is 1, 2 or 3")?;
        self.tags.iter().try_for_each(|(name, value)| {
            let fits = name.len() <= 128 && is_made_of(name, " _-.:") && !name.starts_with("slurm-azbatch");
            require(
                fits,
                &["tags", name],
                "a tag's name has letters, digits, spaces and _-.: and is not one of ours",
            )?;
            require(value.chars().count() <= 256, &["tags", name], "a tag's value has at most 256 characters")
        })
    }

    fn check_network(&self) -> Checked {
        let network = &self.network;
        azure_name(network.name.as_ref(), &["network", "name"])?;
        azure_name(network.resource_group.as_ref(), &["network", "resource_group"])?;
        let subnets = network.subnets().map(|(role, subnet)| (role.map_or("nodes", Role::table), subnet));
        for (index, (table, subnet)) in subnets.iter().enumerate() {
            let (key, range, space) = (["network", table], subnet.range, network.address_space);
            azure_name(subnet.name.as_ref(), &key)?;
            require(
                space.contains(&range),
                &key,
                format!(
                    "the {table} subnet {range} is outside address_space {space}; give it a range inside"
                ),
            )?;
            require(
                range.prefix_len() <= 29,
                &key,
                format!("{range} is too small; Azure's smallest subnet is a /29"),
            )?;
            for (other_table, other) in &subnets[..index] {
                require(
                    !range.contains(&other.range) && !other.range.contains(&range),
                    &key,
                    format!(
                        "the {table} subnet {range} overlaps the {other_table} subnet {}; give each its own range",
                        other.range
                    ),
                )?;
                let same_name = subnet
                    .name
                    .as_ref()
                    .zip(other.name.as_ref())
                    .is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
                require(
                    !same_name,
                    &key,
                    format!("the {other_table} subnet has the same name; give each its own"),
                )?;
            }
        }
        Ok(())
    }

    fn check_servers(&self, role: Role) -> Checked {
        let (servers, table) = (self.servers(role), role.table());
        let (least, most) = if role == Role::Login { (0, MAX_LOGINS) } else { (1, 3) };
        require(
            (least..=most).contains(&servers.count),
            &[table, "count"],
            format!("count must be {least} to {most}"),
        )?;
        let room = self.network.subnet(Some(role)).capacity();
        require(
            u64::from(servers.count) <= room,
            &[table, "count"],
            format!("the subnet has room for {room}; widen it"),
        )?;
        require(
            is_made_of(&servers.vm_size, "_-"),
            &[table, "vm_size"],
            "write a size like \"Standard_D4s_v5\"",
        )?;
        require(
            (30..=4095).contains(&servers.os_disk_gb),
            &[table, "os_disk_gb"],
            "os_disk_gb must be 30 to 4095",
        )?;
        let rules = servers.inbound.len();
        require(
            rules <= MAX_INBOUND_RULES,
            &[table, "inbound"],
            format!("give at most {MAX_INBOUND_RULES} rules"),
        )?;
        servers.inbound.iter().try_for_each(|(name, rule)| {
            let key = [table, "inbound", name];
            require(
                name.len() <= 60 && is_made_of(name, "_-"),
                &key,
                "name the rule with letters, digits, - and _",
            )?;
            require(!rule.from.is_empty(), &key, "from is empty; name who may connect")?;
            let closed = CLOSED_PORTS.into_iter().find(|port| rule.ports.contains(port));
            closed.map_or(Ok(()), |port| {
                let fix = "leave it out, and name NFS clients in file_server.clients";
                require(false, &key, format!("port {port} belongs to NFS or Slurm and stays closed; {fix}"))
            })
        })
    }

    fn check_share(&self) -> Checked {
        let share = &self.file_server;
        let key = |name| ["file_server", name];
        require(
            (1..=MAX_DISKS).contains(&share.disks),
            &key("disks"),
            format!("there must be 1 to {MAX_DISKS} disks"),
        )?;
        require(
            (4..=32_767).contains(&share.disk_size_gb),
            &key("disk_size_gb"),
            "disk_size_gb must be 4 to 32767",
        )?;
        let mut names = HashSet::new();
        for name in &share.disk_names {
            azure_name(Some(name), &key("disk_names"))?;
            require(
                names.insert(name.to_ascii_lowercase()),
                &key("disk_names"),
                format!("{name} is listed twice"),
            )?;
        }
        let point = &share.mount_point;
        let clashes = |folder: &str| point.starts_with(folder) || Path::new(folder).starts_with(point);
        let fits = point.is_absolute()
            && point.to_str().is_some_and(|text| is_made_of(text, "/_-."))
            && !point.components().any(|part| part == Component::ParentDir)
            && !SYSTEM_FOLDERS.split(' ').any(clashes);
        require(
            fits,
            &key("mount_point"),
            "use a plain path outside /home and the system's folders, such as \"/shared\"",
        )?;
        for (name, options) in
            [("mount_options", &share.mount_options), ("export_options", &share.export_options)]
        {
            let plain = options.iter().all(|option| is_made_of(option, "_-.=:"));
            require(
                plain,
                &key(name),
                "give one option in each string, such as [\"noatime\", \"nconnect=8\"]",
            )?;
        }
        if let Some(option) = share.export_options.iter().find(|option| lets_root_in(option)) {
            require(
                share.clients.is_empty(),
                &key("export_options"),
                format!(
                    "with {option}, root on any of `clients` could take over the cluster; remove one of the two"
                ),
            )?;
        }
        let problem = share.export_options.iter().find_map(|option| export_option_problem(option));
        require(problem.is_none(), &key("export_options"), problem.unwrap_or_default())
    }

    fn check_people(&self) -> Checked {
        let ssh = &self.ssh;
        let mut reserved = RESERVED_BY_AZURE.split(' ').chain(["slurm", "munge"]);
        let admin_fits = is_user_name(&ssh.user) && reserved.all(|name| name != ssh.user);
        require(
            admin_fits,
            &["ssh", "user"],
            "this name is reserved or malformed; use one like \"azadmin\"",
        )?;
        let problem = ssh.public_key.as_deref().and_then(public_key_problem);
        require(problem.is_none(), &["ssh", "public_key"], problem.unwrap_or_default())?;
        let jump_fits =
            ssh.jump_host.as_ref().is_none_or(|host| is_made_of(host, "@:.,_-[]") && !host.starts_with('-'));
        require(jump_fits, &["ssh", "jump_host"], "write it like \"user@host\" or \"user@host:port\"")?;

        let mut names = HashSet::from([ssh.user.as_str(), "root", "slurm", "munge"]);
        let mut uids = HashSet::new();
        self.users.iter().try_for_each(|user| {
            let about =
                |holds, problem: &str| require(holds, &["users"], format!("user {:?}: {problem}", user.name));
            about(
                is_user_name(&user.name),
                "a name starts with a lower-case letter, and has up to 32 letters, digits and _-.",
            )?;
            about(names.insert(&user.name), "this name is taken; choose another")?;
            let fits = |id| USER_IDS.iter().any(|range| range.contains(&id));
            about(
                fits(user.uid) && (fits(user.gid()) || user.gid() == USERS_GROUP),
                "uid and gid must be 1100 to 60000 or 65536 to 2147483647, since the system and Batch take the \
                 others; gid may also be 100",
            )?;
            about(uids.insert(user.uid), "another user has this uid; choose another")?;
            let problem = user.ssh_keys.iter().find_map(|key| public_key_problem(key));
            about(problem.is_none(), problem.unwrap_or_default())
        })
    }

    pub(in crate::config) fn check_pools(&self, sets: &[NodeSet]) -> Checked {
        for (name, settings) in &self.pools {
            require(
                sets.iter().any(|set| set.name == *name),
                &["pools", name],
                format!("there is no [pools.{name}]"),
            )?;
            let disk_fits = settings.os_disk_gb.is_none_or(|size| (30..=4095).contains(&size));
            require(disk_fits, &["pools", name, "os_disk_gb"], "os_disk_gb must be 30 to 4095")?;
        }
        for set in sets {
            let (image, agent) = self.named_image(&set.name);
            require(
                agent.map_or(image.is_none_or(|it| it.node_agent().is_some()), |it| is_made_of(it, " ._-")),
                &["pools", &set.name],
                format!(
                    "name Batch's agent for the image of {}, which must be a Linux one, like node_agent = \"batch.node.el 9\"",
                    set.name
                ),
            )?;
        }
        let needed: u64 = sets.iter().map(|set| u64::from(set.max_nodes) + u64::from(set.warm)).sum();
        let room = self.network.nodes.capacity();
        require(
            needed <= room,
            &["network", "nodes"],
            format!("the pools may have {needed} VMs, but the nodes subnet has room for {room}; widen it"),
        )
    }
}
