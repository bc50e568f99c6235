use std::path::Path;

use super::*;
use crate::config::Config;
use crate::config::deploy::Role;
use crate::shapes::{Series, Standing, VmSize};

const PLAIN: &str = "canonical:ubuntu-24_04-lts:server";

/// `pool` continues the pool's table, and `deploy` the `[deploy]` table.
fn config(size: &str, pool: &str, deploy: &str) -> Config {
    let text = format!(
        "cluster = 'lab'\n[pools.a]\nmax_nodes = 1\nvm_size = 'Standard_{size}'\n{pool}\n\
         [deploy]\nresource_group = 'hpc'\nlocation = 'eastus'\nssh.allow_from = ['192.0.2.1']\n{deploy}"
    );
    Config::parse(&text, Path::new("/azbatch.toml")).unwrap()
}

fn image_of(config: &Config) -> String {
    of_pool(config, &config.node_sets[0].sources[0]).unwrap().image.to_string()
}

/// The refusals and the warnings.
fn review(config: &Config) -> (String, String) {
    let Review { refusals, warnings } = Review::of(config, config.sources(), Role::ALL);
    (config.describe(&refusals).join("\n"), config.describe(&warnings).join("\n"))
}

#[track_caller]
fn assert_refused(config: &Config, cause: &str) {
    let (refusals, _) = review(config);
    assert!(refusals.contains(cause), "{cause}: {refusals}");
}

#[track_caller]
fn assert_warned(config: &Config, cause: &str) {
    let (refusals, warnings) = review(config);
    assert!(refusals.is_empty() && warnings.contains(cause), "{cause}: {refusals} {warnings}");
}

#[track_caller]
fn assert_passes(config: &Config) {
    assert_eq!(review(config), (String::new(), String::new()));
}

#[test]
fn each_kind_of_size_gets_the_image_that_fits_it() {
    for (size, image) in [
        ("D8s_v5", PLAIN),
        ("NC8as_T4_v3", HPC_IMAGE),
        ("ND96isr_H100_v5", HPC_IMAGE),
        ("hb120RS_V3", HPC_IMAGE),
        ("ND40rs_v2", "microsoft-dsvm:ubuntu-hpc:2404-v100"),
        ("ND96isr_MI300X_v5", "microsoft-dsvm:ubuntu-hpc:2404-rocm"),
    ] {
        let config = config(size, "", "");
        assert_eq!(image_of(&config), image, "{size}");
        assert_passes(&config);
    }
    assert_eq!(image_of(&config("D4_v3", "", "")), format!("{PLAIN}-gen1"));
}

#[test]
fn every_built_in_size_boots_its_image_and_batch_has_an_agent_for_that() {
    for size in VmSize::all_built_in() {
        let (series, image) = (Series::of(&size.name), for_size(&size.name));
        let fatal = concerns(&series, &image).into_iter().any(Concern::is_fatal);
        assert_eq!(fatal, series.standing == Standing::Retired || series.is_confidential, "{}", size.name);
        assert_eq!(image.node_agent(), Some("batch.node.ubuntu 24.04"));
    }
}

#[test]
fn a_retired_size_is_refused_and_a_closed_or_ending_one_warned_of() {
    assert_refused(&config("NC6s_v3", "", ""), ":4: pools.a.vm_size: Azure has retired Standard_NC6s_v3");
    assert_refused(
        &config("D8s_v5", "", "logins.vm_size = 'Standard_NV6'"),
        "logins.vm_size: Azure has retired",
    );
    assert_passes(&config("D8s_v5", "", "logins = { count = 0, vm_size = 'Standard_NV6' }"));
    for size in ["F8s_v2", "F2", "D2", "DS2_v2", "D4s_v3", "E8-4s_v3", "A2_v2", "B2s"] {
        assert_warned(&config(size, "", ""), "closed to new subscriptions");
    }
    assert_warned(&config("HC44rs", "", ""), "retires Standard_HC44rs on 2027-05-31");
}

#[test]
fn a_gpu_that_no_image_has_a_driver_for_needs_a_named_image() {
    for size in ["NV36ads_A10_v5", "NV24ads_V710_v5", "NC144ds_xl_RTXPRO6000BSE_v6"] {
        assert_refused(&config(size, "", ""), "has no driver for the GPUs");
        assert_passes(&config(size, "gpus = 0", ""));
        assert_passes(&config(size, "", "pools.a = { image = '/subscriptions/s/i', node_agent = 'x' }"));
        assert_passes(&config(size, "", &format!("image = '{PLAIN}'\nscripts.node = 'driver.sh'")));
    }
    assert_refused(&config("NCC40ads_H100_v5", "", ""), "an image for confidential VMs");
}

#[test]
fn a_named_image_is_kept_unless_it_cannot_boot() {
    let named = |size, image: &str| config(size, "", &format!("pools.a.image = '{image}'"));
    assert_eq!(image_of(&named("NC8as_T4_v3", PLAIN)), PLAIN);
    assert_warned(
        &named("NC8as_T4_v3", PLAIN),
        "has no driver for the GPUs of Standard_NC8as_T4_v3; use micro",
    );
    assert_warned(&named("HB120rs_v3", PLAIN), "has no driver for the InfiniBand");
    assert_warned(&named("ND96isr_MI300X_v5", HPC_IMAGE), "use microsoft-dsvm:ubuntu-hpc:2404-rocm");
    assert_passes(&named("HB120rs_v3", "almalinux:almalinux-hpc:9-hpc-gen2"));
    assert_refused(&named("D4_v3", PLAIN), "needs a generation 1 image");
    assert_refused(
        &named("D4s_v6", "Canonical:0001-com-ubuntu-server-jammy:22_04-lts"),
        "a generation 2 image",
    );
    assert_refused(&named("D4s_v5", &format!("{PLAIN}-arm64")), "needs an x64 image");
    assert_refused(&named("D4ps_v6", PLAIN), "needs an arm64 image");
    let for_all = format!("image = '{PLAIN}'\ncontrollers.vm_size = 'Standard_D2_v2'");
    assert_refused(&config("D8s_v5", "", &for_all), "deploy.controllers.vm_size: canonical");
}

#[test]
fn the_fix_names_the_key_that_decides_the_image() {
    let image = format!("image = '{PLAIN}-gen1'");
    assert_refused(&config("NC24ads_A100_v4", &image, ""), "that fits, as pools.a.image");
    assert_refused(&config("NC24ads_A100_v4", "", &image), "that fits, as deploy.pools.a.image");
}

#[test]
fn a_windows_image_or_agent_is_refused() {
    let windows = "image = 'MicrosoftWindowsServer:WindowsServer:2022-datacenter'";
    assert_refused(&config("D8s_v5", windows, ""), "is a Windows image");
    assert_refused(&config("D8s_v5", "", &format!("logins.{windows}")), "is a Windows image");
    let own = "pools.a = { image = '/subscriptions/s/i', node_agent = 'batch.node.windows amd64' }";
    assert_refused(&config("D8s_v5", "", own), "is for Windows");
}

#[test]
fn a_created_pool_needs_batchs_agent_for_an_image_that_we_do_not_know() {
    let image = "image = 'debian:debian-12:12-gen2'";
    assert_refused(&config("D8s_v5", image, ""), ":5: pools.a.image: name Batch's agent");
    assert_passes(&config("D8s_v5", &format!("{image}\nnode_agent = 'batch.node.debian 12'"), ""));
}

#[test]
fn a_marketplace_image_is_known_to_lack_our_agent_and_the_sites_key() {
    let site = |more: &str| {
        let text = format!(
            "cluster = 'c'\nbatch.m.endpoint = 'x.example'\nslurm.controllers = ['h']\n\
             [pools.a]\nmax_nodes = 1\nvm_size = 'Standard_D8s_v5'\n{more}"
        );
        Config::parse(&text, Path::new("/azbatch.toml")).unwrap()
    };
    assert_warned(&site(""), "has no node-agent");
    assert_warned(&site("[agent]\nshare = '/shared/agent'"), "has no munge key");
    assert_passes(&site("[agent]\nshare = '/shared/agent'\nmunge_key_file = '/shared/key'"));
    assert_passes(&site("image = '/subscriptions/s/i'\nnode_agent = 'x'"));
}

#[test]
fn an_arm_size_needs_an_arm_build_of_our_programs() {
    assert_refused(&config("D4ps_v6", "", ""), "cannot run the agent of the servers");
    assert_refused(&config("ND128isr_NDR_GB200_v6", "", ""), "cannot run the agent of the servers");
    assert_refused(&config("D4s_v5", "", "logins.vm_size = 'Standard_D4ps_v6'"), "has no arm64 build");

    let servers = Role::ALL.map(|role| format!("{}.vm_size = 'Standard_D4ps_v6'\n", role.table())).concat();
    let all_arm = format!("{servers}packages = ['slurm-azbatch_1_arm64.deb']");
    let config_of = |size| config(size, "", &all_arm);
    assert_passes(&config_of("D4ps_v6"));
    assert_eq!(image_of(&config_of("D4ps_v6")), format!("{PLAIN}-arm64"));
    assert_refused(&config_of("D4s_v5"), "cannot run the agent of the servers");

    let own_image = "pools.a = { image = '/subscriptions/s/i', node_agent = 'x' }";
    assert_refused(&config("D4ps_v6", "", own_image), "cannot run the agent");
    assert_passes(&config("D4ps_v6", "[agent]\nbinary = '/usr/libexec/slurm-azbatch/node-agent'", own_image));
    let share = "[agent]\nshare = '/shared/agent'";
    assert_warned(&config("D4ps_v6", share, ""), "names an arm64 build");
    let mixed = format!("[pools.b]\nmax_nodes = 1\nvm_size = 'Standard_D4s_v5'\n{share}");
    assert_refused(&config("D4ps_v6", &mixed, ""), "cannot run the agent of pool b");
}

#[test]
fn an_unknown_size_is_refused_unless_the_config_describes_it() {
    assert_refused(&config("D8s_v55", "", ""), "not a known size; the nearest are Standard_D8s_v5");
    assert_refused(&config("ND96isr_B200_v9", "cpus = 96\nmemory = '1T'", ""), "set `gpus`");
    let described = config("HB400rs_v9", "cpus = 400\nmemory = '1T'", "");
    assert_warned(&described, &format!("see that {HPC_IMAGE} suits it"));

    let controllers = "controllers.vm_size = 'Standard_D8s_v9'";
    assert_refused(&config("D8s_v5", "", controllers), "controllers.vm_size: Standard_D8s_v9 is not a known");
    assert_passes(&config("D8s_v5", "", &format!("{controllers}\ncontrollers.image = '{PLAIN}'")));
}

#[test]
fn a_file_server_must_be_able_to_attach_its_disks() {
    let size = "file_server.vm_size = 'Standard_D4d_v5'";
    assert_refused(&config("D8s_v5", "", size), "cannot attach Premium_LRS disks");
    assert_passes(&config("D8s_v5", "", &format!("{size}\nfile_server.disk_sku = 'StandardSSD_LRS'")));
}
