//! Shipyard's servers, network, file system and images, as the `[deploy]` table.

use ipnet::Ipv4Net;
use toml::{Table, Value};

use super::folder::{Folder, STAND_IN};
use super::pools::{Pool, write_image};
use super::yaml::Place;
use azbatch_core::config::Writer;
use azbatch_core::config::deploy::{export_option_problem, lets_root_in, public_key_problem};
use azbatch_core::config::values::made_of;
use azbatch_core::model::BadInput;

const FIRST_UID: u32 = 2000;

pub(super) fn write(
    folder: &Folder,
    pools: &[Pool],
    out: &mut Writer,
    notes: &mut Vec<String>,
) -> Result<(), BadInput> {
    let slurm = folder.slurm();
    let (controller, login) = (slurm.get("controller"), slurm.get("login"));
    let (volume, storage) = shared_volume(folder);

    out.table(&["deploy"]);
    match folder.credentials().get("management.subscription_id").text_if(is_guid) {
        Some(subscription) => out.set("subscription", subscription),
        None => out.offer("subscription", "", "FILL IN: `az account show` prints it as id"),
    }
    for key in ["resource_group", "location"] {
        match slurm.get(key).text() {
            Some(value) => {
                out.set(key, value);
                folder.file_systems().get(key).text_if(|its| its == value);
            }
            None => out.set_with_note(key, STAND_IN, "FILL IN"),
        }
    }
    out.set_some("zone", slurm.get("zone").number()?);
    out.offer(
        "packages",
        vec!["slurm-azbatch.deb"],
        "FILL IN: our package, which is uploaded to the servers",
    );
    write_people(folder, &controller, &login, out);
    if [&controller, &login, &storage].iter().any(|server| !server.get("network_security.ssh").exists()) {
        let note = "FILL IN: who may reach port 22 of the servers that have no ssh_from";
        out.set_with_note("allow_from", Vec::<String>::new(), note);
    }

    let nodes = pools
        .iter()
        .find_map(|pool| Some(pool.specification.as_ref()?.get("virtual_network")).filter(Place::exists));
    let networks = [
        ("controllers", Some(controller.get("virtual_network"))),
        ("logins", Some(login.get("virtual_network"))),
        ("file_server", Some(storage.get("virtual_network"))),
        ("nodes", nodes),
    ];
    write_network(&networks, pools.iter().map(|pool| u64::from(pool.max_nodes)).sum(), out, notes);

    // Shipyard gives every server a public address, so this may be the only way in.
    let needs_public_controllers = login.get("public_ip.enabled").flag()? == Some(false);
    for (table, servers, public) in
        [("controllers", &controller, needs_public_controllers.then_some(true)), ("logins", &login, None)]
    {
        out.table(&["deploy", table]);
        out.set_some("count", servers.get("vm_count").number()?);
        write_server(servers, public, out, notes)?;
    }
    out.table(&["deploy", "file_server"]);
    write_server(&storage, None, out, notes)?;
    write_share(folder, &volume, &storage, out, notes)?;

    let scripts = [("controller", &controller), ("login", &login)]
        .map(|(role, servers)| Some((role, path(folder, &servers.get("additional_prep_script"))?)));
    if scripts.iter().any(Option::is_some) {
        out.table(&["deploy", "scripts"]);
        scripts.into_iter().flatten().for_each(|(role, script)| out.set(role, script));
    }
    pools.iter().for_each(|pool| write_image(pool, out, notes));
    Ok(())
}

fn is_guid(text: &str) -> bool {
    text.len() == 36 && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

fn is_range(text: &str) -> bool {
    text.parse::<Ipv4Net>().is_ok() || text.parse::<std::net::Ipv4Addr>().is_ok()
}

fn is_source(text: &str) -> bool {
    text == "*" || is_range(text)
}

/// A path as seen from anywhere. A key that was pasted in its place is not one.
fn path(folder: &Folder, at: &Place) -> Option<String> {
    let path = at.text_if(|text| !text.contains('\n') && !text.contains("PRIVATE KEY"))?;
    Some(if path.starts_with('~') { path.to_owned() } else { folder.path.join(path).display().to_string() })
}

/// The volume that holds Slurm's state, or else the first, and the storage cluster behind it.
fn shared_volume(folder: &Folder) -> (Place<'_>, Place<'_>) {
    let (volumes, clusters) =
        (folder.slurm().get("shared_data_volumes"), folder.file_systems().get("storage_clusters"));
    let entries = volumes.entries();
    let holds_state = |(_, volume): &&(&str, Place)| {
        volume.get("store_slurmctld_state").flag().is_ok_and(|it| it == Some(true))
    };
    let (id, volume) = entries.iter().find(holds_state).or(entries.first()).cloned().unwrap_or(("", volumes));
    let storage = match &clusters.entries()[..] {
        [(_, only)] => only.clone(),
        _ => clusters.get(id),
    };
    (volume, storage)
}

/// The controllers' user becomes the administrator, and the login nodes' an ordinary user.
fn write_people(folder: &Folder, controller: &Place, login: &Place, out: &mut Writer) {
    let public_key = |servers: &Place| {
        servers
            .get("ssh.ssh_public_key_data")
            .text_if(|key| public_key_problem(key).is_none())
            .map(str::to_owned)
    };
    let admin = controller.get("ssh.username").text();
    if let Some(name) = login.get("ssh.username").text().filter(|&name| Some(name) != admin) {
        let keys = Vec::from_iter(public_key(login));
        let user = table([("name", name.into()), ("uid", FIRST_UID.into()), ("ssh_keys", keys.into())]);
        out.set("users", vec![user]);
    }
    out.table(&["deploy", "ssh"]);
    out.set_some("user", admin);
    out.set_some("public_key", public_key(controller));
    out.set_some("public_key_file", path(folder, &controller.get("ssh.ssh_public_key")));
    out.set_some("private_key", path(folder, &controller.get("ssh.ssh_private_key")));
}

fn table<const N: usize>(entries: [(&str, Value); N]) -> Table {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// The controllers' network is everyone's. A role whose subnet is missing or does not fit gets a free one.
fn write_network(networks: &[(&str, Option<Place>)], nodes: u64, out: &mut Writer, notes: &mut Vec<String>) {
    out.table(&["deploy", "network"]);
    let all = || networks.iter().filter_map(|(_, network)| network.as_ref());
    let shared = |key: &str, fits: fn(&str) -> bool| {
        let value = all().find_map(|network| network.get(key).text_if(fits))?;
        all().for_each(|network| _ = network.get(key).text_if(|its| its == value));
        Some(value)
    };
    out.set_some("name", shared("name", |_| true));
    out.set_some("resource_group", shared("resource_group", |_| true));
    // A network that exists is always reused.
    all().for_each(|network| network.get("existing_ok").mark_used());
    let space =
        shared("address_space", |text| text.parse::<Ipv4Net>().is_ok()).and_then(|text| text.parse().ok());
    let space: Ipv4Net = space.unwrap_or(Ipv4Net::new_assert([10, 0, 0, 0].into(), 8));
    out.set("address_space", space.to_string());

    let mut taken: Vec<Ipv4Net> = Vec::new();
    let is_free = |taken: &[Ipv4Net], range: &Ipv4Net| {
        space.contains(range) && !taken.iter().any(|other| other.contains(range) || range.contains(other))
    };
    let mut without_subnet = Vec::new();
    for (role, network) in networks {
        let subnet = network.as_ref().map(|network| network.get("subnet"));
        let fits = |text: &str| text.parse().is_ok_and(|range| is_free(&taken, &range));
        let Some((subnet, range)) =
            subnet.and_then(|it| it.get("address_prefix").text_if(fits).map(|range| (it, range)))
        else {
            without_subnet.push(*role);
            continue;
        };
        taken.extend(range.parse::<Ipv4Net>());
        let mut entry = table([("range", range.into())]);
        entry.extend(subnet.get("name").text().map(|name| ("name".to_owned(), name.into())));
        out.set(role, entry);
    }
    for role in without_subnet {
        // Twice the nodes, so that the pools can grow.
        let addresses = if role == "nodes" { (2 * nodes).max(256) } else { 256 };
        let prefix = 32u8.saturating_sub(addresses.next_power_of_two().ilog2() as u8);
        if let Some(range) =
            space.subnets(prefix).ok().and_then(|mut ranges| ranges.find(|it| is_free(&taken, it)))
        {
            taken.push(range);
            out.set(role, table([("range", range.to_string().into())]));
            notes.push(format!("deploy.network.{role} had no subnet of its own, and gets {range}"));
        }
    }
}

fn write_server(
    server: &Place,
    public: Option<bool>,
    out: &mut Writer,
    notes: &mut Vec<String>,
) -> Result<(), BadInput> {
    out.set_some("vm_size", server.get("vm_size").text());
    out.set_some("public_ip", server.get("public_ip.enabled").flag()?.or(public));
    out.set_some("accelerated_networking", server.get("accelerated_networking").flag()?.filter(|&on| on));
    let ssh = server.get("network_security.ssh");
    if ssh.exists() {
        let origins = ssh.texts_if(is_source);
        if origins.contains(&"*") {
            notes.push(format!("{ssh}: port 22 stays open to everyone; narrow ssh_from to your own ranges"));
        }
        out.set("ssh_from", origins);
    }
    let rules = server.get("network_security.custom_inbound_rules").entries().into_iter().filter_map(
        |(name, rule)| {
            let from = Some(rule.get("source_address_prefix").texts_if(is_source))
                .filter(|from| !from.is_empty())?;
            let ports = rule.get("destination_port_range").text()?;
            let protocol = rule.get("protocol").text().unwrap_or("*");
            Some((
                name.to_owned(),
                table([("ports", ports.into()), ("protocol", protocol.into()), ("from", from.into())]).into(),
            ))
        },
    );
    out.set_some("inbound", Some(rules.collect::<Table>()));
    Ok(())
}

fn write_share(
    folder: &Folder,
    volume: &Place,
    storage: &Place,
    out: &mut Writer,
    notes: &mut Vec<String>,
) -> Result<(), BadInput> {
    let (disks, array, server) = (
        folder.file_systems().get("managed_disks"),
        storage.get("vm_disk_map.0"),
        storage.get("file_server"),
    );
    let names = array.get("disk_array").texts_if(|_| true);
    disks.get("disk_names").texts_if(|name| names.contains(&name));
    out.set_some("disk_names", Some(names));
    out.set_some("disk_size_gb", disks.get("disk_size_gb").number()?);
    out.set_some("disk_sku", disks.get("sku").text());
    out.set_some(
        "filesystem",
        array.get("filesystem").text_if(|name| ["btrfs", "ext4", "xfs"].contains(&name)),
    );
    array.get("raid_level").text_if(|level| level == "0");
    storage.get("vm_count").text_if(|count| count == "1");
    if server.get("type").text().is_some_and(|kind| !kind.eq_ignore_ascii_case("nfs")) {
        notes.push(format!(
            "{}: the share becomes one NFS server, with the first VM's disks",
            server.get("type")
        ));
    }

    let mount_point = volume.get("host_mount_path").text().or_else(|| volume.get("mount_path").text());
    server.get("mountpoint").text_if(|its| Some(its) == mount_point);
    out.set_some("mount_point", mount_point);
    let is_option = |text: &str| made_of(text, "_-.=:").is_ok();
    out.set_some("mount_options", Some(server.get("mount_options").texts_if(is_option)));

    let exports = server.get("server_options.nfs").entries();
    let main_export = exports.iter().find(|(client, _)| *client == "*").or(exports.first());
    let is_allowed = |text: &str| is_option(text) && export_option_problem(text).is_none();
    if let Some((_, at)) = main_export {
        let (dropped, kept): (Vec<_>, Vec<_>) =
            at.texts_if(is_allowed).into_iter().partition(|it| lets_root_in(it));
        out.set_some("export_options", Some(kept));
        notes.extend(dropped.iter().map(|option| {
            format!("{at}: {option} is dropped, since root on a client could take over the cluster with it")
        }));
    }
    if let Some(("*", at)) = main_export {
        notes.push(format!(
            "{at}: the export is narrowed to the cluster's subnets and deploy.file_server.clients"
        ));
    }
    let is_narrow =
        |text: &str| is_range(text) && text.parse::<Ipv4Net>().map_or(true, |range| range.prefix_len() >= 8);
    out.set_some("clients", Some(storage.get("network_security.nfs").texts_if(is_narrow)));
    Ok(())
}
