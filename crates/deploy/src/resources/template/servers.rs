//! The file server, the controllers and the login nodes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::network::public_address;
use crate::resources::blueprint::Blueprint;
use crate::resources::pools::image_reference;
use crate::resources::resource::{Id, Kind, Resource, assigned, link};
use azbatch_core::config::deploy::{Host, Role};

const CUSTOM_DATA: &str = include_str!("cloud-config.yaml");

pub(super) fn resources(blueprint: &Blueprint, role: Role) -> Vec<Resource> {
    let disks = if role == Role::FileServer { blueprint.data_disks() } else { Vec::new() };
    let mut resources: Vec<_> = disks.iter().map(|id| data_disk(blueprint, id.clone())).collect();
    for host in blueprint.deploy.hosts(&blueprint.config.cluster, role) {
        let public =
            blueprint.deploy.is_public(role).then(|| blueprint.named(Kind::PublicAddress, &host.name));
        resources.extend(public.clone().map(|id| public_address(blueprint, id, Some(role))));
        resources.push(interface(blueprint, role, &host, public));
        resources.push(vm(blueprint, role, &host, &disks));
    }
    resources
}

fn data_disk(blueprint: &Blueprint, id: Id) -> Resource {
    let server = &blueprint.deploy.file_server;
    let mut body = json!({
        "sku": { "name": server.disk_sku.0 },
        "properties": { "creationData": { "createOption": "Empty" }, "diskSizeGB": server.disk_size_gb },
    });
    if !server.disk_sku.0.ends_with("_ZRS") {
        place_in_zone(blueprint, &mut body);
    }
    let summary = format!("{} GB, {}", server.disk_size_gb, server.disk_sku.0);
    blueprint.tagged(id, Some(Role::FileServer), body).summary(summary)
}

fn interface(blueprint: &Blueprint, role: Role, host: &Host, public: Option<Id>) -> Resource {
    let (subnet, guard) = (blueprint.subnet(Some(role)), blueprint.security_group(Some(role)));
    let mut addresses = json!({
        "subnet": link(&subnet),
        "privateIPAllocationMethod": "Static",
        "privateIPAddress": host.address,
    });
    if let Some(public) = &public {
        addresses["publicIPAddress"] = link(public);
    }
    let body = json!({ "properties": {
        "ipConfigurations": [{ "name": "primary", "properties": addresses }],
        // Our rules are on our own subnets too, but not on one that the site made.
        "networkSecurityGroup": link(&guard),
        "enableAcceleratedNetworking": blueprint.deploy.servers(role).accelerated_networking,
    }});
    let id = blueprint.named(Kind::Interface, &host.name);
    blueprint.tagged(id, Some(role), body).after([subnet, guard]).after(public).summary(host.address)
}

fn vm(blueprint: &Blueprint, role: Role, host: &Host, disks: &[Id]) -> Resource {
    let (deploy, settings) = (blueprint.deploy, blueprint.deploy.servers(role));
    let interface = blueprint.named(Kind::Interface, &host.name);
    let attach = |(lun, disk)| json!({ "lun": lun, "createOption": "Attach", "deleteOption": "Detach", "caching": "None", "managedDisk": link(disk) });
    let key = json!({
        "path": format!("/home/{}/.ssh/authorized_keys", deploy.ssh.user),
        "keyData": format!("[parameters('{SSH_KEY_PARAMETER}')]"),
    });
    let mut body = json!({ "properties": {
        "hardwareProfile": { "vmSize": settings.vm_size },
        "storageProfile": {
            "imageReference": image_reference(&azbatch_core::images::of_servers(deploy, role)),
            "osDisk": {
                "createOption": "FromImage",
                "deleteOption": "Delete",
                "diskSizeGB": settings.os_disk_gb,
                // Every VM size accepts a standard SSD, but not every size accepts a premium one.
                "managedDisk": { "storageAccountType": "StandardSSD_LRS" },
            },
            "dataDisks": disks.iter().enumerate().map(attach).collect::<Value>(),
        },
        "osProfile": {
            "computerName": host.name,
            "adminUsername": deploy.ssh.user,
            "customData": BASE64.encode(CUSTOM_DATA),
            "linuxConfiguration": { "disablePasswordAuthentication": true, "ssh": { "publicKeys": [key] } },
        },
        "networkProfile": { "networkInterfaces": [link(&interface)] },
        "diagnosticsProfile": { "bootDiagnostics": { "enabled": true } },
    }});
    let identity = (role != Role::FileServer).then(|| blueprint.identity(Some(role)));
    if let Some(identity) = &identity {
        body["identity"] = assigned(identity);
    }
    place_in_zone(blueprint, &mut body);
    let resource = blueprint.tagged(blueprint.named(Kind::Vm, &host.name), Some(role), body);
    resource.after([interface]).after(identity).after(disks.to_vec()).summary(settings.vm_size)
}

fn place_in_zone(blueprint: &Blueprint, body: &mut Value) {
    if let Some(zone) = blueprint.deploy.zone {
        body["zones"] = json!([zone.to_string()]);
    }
}

/// The one parameter without a default. It lets a template be printed by someone who has no key yet.
pub const SSH_KEY_PARAMETER: &str = "sshPublicKey";
