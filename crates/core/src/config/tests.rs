use std::path::Path;
use std::time::Duration;

use super::{Config, NodeSetId};
use crate::model::{Auth, AzureCloud, Priority};

/// Five lines, so that a test's own text starts on line 6, inside `[batch.main]`.
const HEAD: &str = r#"cluster = "Demo"
[slurm]
controllers = ["head(10.0.0.4)"]
[batch.main]
endpoint = "https://myaccount.eastus.batch.azure.com/"
"#;

fn parse_whole(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("/etc/slurm/azbatch.toml"))
        .map_err(|error| error.0.replace("/etc/slurm/", ""))
}

fn parse(rest: &str) -> Result<Config, String> {
    parse_whole(&format!("{HEAD}{rest}"))
}

#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    for (text, wanted) in cases {
        let message = parse(text).expect_err(text);
        assert!(message.contains(wanted), "{text}\ngave: {message}\nwanted: {wanted}");
    }
}

#[test]
fn defaults_are_filled_in_and_tables_keep_their_order() {
    let config = parse("[pools.z]\nmax_nodes = 2\n[pools.a]\nmax_nodes = 4\nfallback = [\"z\"]").unwrap();
    let [z, a] = &config.node_sets[..] else { panic!("two pools") };
    assert_eq!(
        (z.name.as_str(), z.sources[0].pool_id.as_str(), z.sources[0].priority),
        ("z", "z", Priority::Dedicated)
    );
    assert_eq!(
        (a.fallback.as_deref().unwrap(), a.sources[0].boot_timeout),
        (&[NodeSetId(0)][..], Duration::from_secs(600))
    );
    assert_eq!(
        (a.sources[0].account.account_name.as_str(), a.sources[0].account.auth),
        ("myaccount", Auth::ManagedIdentity)
    );
    assert_eq!(a.sources[0].account.endpoint, "https://myaccount.eastus.batch.azure.com");
    assert_eq!(config.state_dir, Path::new("/var/lib/slurm-azbatch"));
    assert_eq!((config.slurm.hosts().next(), config.currency.as_str()), (Some(("head", "10.0.0.4")), "USD"));
}

#[test]
fn keywords_ignore_case_and_paths_start_at_the_configs_folder() {
    let text =
        "auth = 'Shared_Key'\nkey_file = 'batch.key'\n[pools.a]\nmax_nodes = 1\npriority = 'LOW_PRIORITY'";
    let pool = &parse(text).unwrap().node_sets[0];
    assert_eq!((pool.sources[0].priority, pool.sources[0].account.auth), (Priority::Spot, Auth::SharedKey));
    assert_eq!(pool.sources[0].account.key_file.as_deref(), Some(Path::new("/etc/slurm/batch.key")));
}

#[test]
fn the_endpoint_gives_the_cloud() {
    let config = parse("[batch.gov]\nendpoint = 'x.usgovvirginia.batch.usgovcloudapi.net'").unwrap();
    assert_eq!(config.accounts["gov"].cloud, AzureCloud::UsGovernment);
}

#[test]
fn budgets_prices_and_overallocation_are_read() {
    let text = "[budget]\nper_month = 900\ncurrency = 'eur'\n[pools.a]\nmax_nodes = 30\nprice = 0.25\n\
        budget = { per_hour = 2.5 }\noverallocate = { 20 = 0.1 }";
    let config = parse(text).unwrap();
    let pool = &config.node_sets[0];
    assert_eq!((config.budget.per_month, config.currency.as_str()), (Some(900.0), "EUR"));
    assert_eq!(
        (pool.sources[0].price, pool.budget.per_hour, pool.overallocate[&20]),
        (Some(0.25), Some(2.5), 0.1)
    );
}

#[test]
fn a_mistake_names_its_line_its_key_and_the_fix() {
    assert_refused(&[
        (
            "[pools.a]\nmax_node = 2",
            "azbatch.toml:7: pools.a.max_node: unknown key; did you mean `max_nodes`?",
        ),
        ("[pool.a]", "azbatch.toml:6: pool: unknown key; did you mean `pools`?"),
        ("[pools.a]\nweight = 1", "azbatch.toml:6: pools.a: `max_nodes` is missing"),
        ("[pools.a]\nmax_nodes = -1", ":7: pools.a.max_nodes: wrong kind of value; write a whole number"),
        ("[pools.a]\nmax_nodes = 1\ncooldown = 10", ":8: pools.a.cooldown: 10 has no unit; write \"10s\""),
        (
            "[pools.a]\nmax_nodes = 1\npriority = 'sopt'",
            ":8: pools.a.priority: unknown value \"sopt\"; did you",
        ),
        ("[pools.a]\nmax_nodes = 1\nwarm = 2", ":8: pools.a.warm: `max_nodes` allows at most 1"),
        ("[pools.a]\nmax_nodes = 1\nmemory = 64", ":8: pools.a.memory: under 128 MiB"),
        ("[pools.a]\nmax_nodes = 1\nprice = nan", ":8: pools.a.price: \"NaN\" is not an amount"),
        ("[pools.a]\nmax_nodes = 1\noverallocate = { 20 = 10 }", ":8: pools.a.overallocate: each entry"),
        (
            "[pools.big]\nmax_nodes = 1\n[partitions.p]\npools = ['bigg']",
            ":9: partitions.p.pools: no pool is",
        ),
        (
            "[partitions.p]\nnodes = ['n']\nmax_time = '1h'\ndefault_time = '2h'",
            ":9: partitions.p.default_time: it is longer",
        ),
        ("[pools.a]\nmax_nodes = 1\n[pools.a]", ":8: this key or table is given twice"),
        ("[pools.a]\nmax_nodes = two", ":7: not valid TOML"),
        ("[pools.a]\nmax_nodes\u{a0}= 2", "no-break or invisible space"),
        ("auth = “shared-key”", "curly quotes"),
        ("auth = 'client-secret'\ntenant_id = 't'", ":6: batch.main.auth: client-secret needs `client_id`"),
        ("key_file = 'k'", ":6: batch.main.key_file: it has no use with a managed identity"),
        (
            "[batch.b]\nendpoint = 'b'\n[pools.a]\nmax_nodes = 1",
            ":8: pools.a.batch: there are several accounts",
        ),
    ]);
    assert_eq!(parse_whole("").unwrap_err(), "azbatch.toml: `cluster` is missing; add it");
}

#[test]
fn a_pasted_secret_is_never_echoed() {
    for line in ["key = 'hunter2'", "key = hunter2", "proxy = 'http://me:hunter2@proxy:3128'"] {
        let message = parse(line).unwrap_err();
        assert!(message.starts_with("azbatch.toml:6:") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn plain_http_is_for_loopback_only() {
    let endpoint = |url: &str| parse(&format!("[batch.b]\nendpoint = '{url}'"));
    for url in ["http://127.0.0.1:80", "http://localhost:8/x", "http://[::1]:80", "HTTP://127.9.9.9"] {
        assert!(endpoint(url).is_ok(), "{url}");
    }
    for url in ["http://10.0.0.1", "http://127.0.0.1.example.com", "http://127.0.0.1@example.com", "ftp://a"]
    {
        assert!(endpoint(url).is_err(), "{url}");
    }
}

#[test]
fn two_tables_share_a_batch_pool_only_with_different_priorities() {
    let shared = "[pools.a]\nmax_nodes = 1\n[pools.b]\nmax_nodes = 1\npool_id = 'A'\n";
    assert_refused(&[(
        shared,
        ":10: pools.b.pool_id: pool a also uses the Batch pool A, with the same priority",
    )]);
    let pools = parse(&format!("{shared}priority = 'spot'")).unwrap().node_sets;
    assert_eq!(pools[0].sources[0].key, pools[1].sources[0].key);
}

#[test]
fn a_fallback_must_have_all_that_the_pool_has() {
    let pair = |size: &str, more: &str| {
        format!(
            "[pools.b]\nmax_nodes = 1\nvm_size = 'Standard_F16s_v2'\n\
             [pools.a]\nmax_nodes = 1\nfallback = ['b']\nvm_size = '{size}'\n{more}"
        )
    };
    assert_refused(&[
        (
            &pair("Standard_F32s_v2", ""),
            ":11: pools.a.fallback: b cannot stand in, as it has 16 vCPUs, not 32",
        ),
        (&pair("Standard_E8s_v5", ""), "MiB of memory"),
        (&pair("Standard_NC4as_T4_v3", ""), "0 GPUs, not 1"),
        (&pair("Standard_F8s_v2", "features = ['avx512']"), "no feature avx512"),
        (&pair("Standard_F8s_v2", "inter_node = true"), "never borrows"),
        ("[pools.a]\nmax_nodes = 1\nfallback = ['a']", "cannot fall back on itself"),
    ]);
    assert!(parse(&pair("Standard_F8s_v2", "")).is_ok());
}

#[test]
fn characters_that_a_host_name_cannot_hold_become_hyphens_with_a_warning() {
    let config = parse("[pools.my_pool]\nmax_nodes = 2\nfirst_index = 1").unwrap();
    assert_eq!(["my-pool-0", "my-pool-2"].map(|node| config.node_set_of(node).is_some()), [false, true]);
    assert_eq!(config.node_sets[0].sources[0].pool_id, "my_pool");
    assert!(
        config.describe(&config.warnings)[0].contains(":6: pools.my_pool.prefix: a host name cannot hold")
    );
}

#[test]
fn colliding_and_reserved_names_are_refused() {
    assert_refused(&[
        ("[pools.a_b]\nmax_nodes = 1\n[pools.A-b]\nmax_nodes = 1", "pool a_b also has the node A-b-0"),
        ("[pools.ALL]\nmax_nodes = 1", "Slurm reserves"),
        ("[partitions.default]\nnodes = ['n1']", "Slurm reserves"),
        (
            "[pools.a]\nmax_nodes = 60000\n[pools.b]\nmax_nodes = 6000",
            ":9: pools.b.max_nodes: this makes 66000",
        ),
        (&format!("[pools.{}]\nmax_nodes = 11", "a".repeat(61)), "over 63 characters"),
    ]);
    assert!(
        parse("[pools.a]\nmax_nodes = 2\n[pools.b]\nmax_nodes = 2\nprefix = 'a'\nfirst_index = 2").is_ok()
    );
}

#[test]
fn two_default_partitions_are_an_error() {
    let partition = |name| format!("[partitions.{name}]\nnodes = ['n1']\ndefault = true\n");
    assert_refused(&[(&(partition("p") + &partition("q")), ":11: partitions.q.default: p is the default")]);
    let site =
        HEAD.replace("[slurm]", "[slurm]\nlines = ['PartitionName=old Default=YES']") + &partition("p");
    assert!(parse_whole(&site).unwrap_err().contains("old is the default"));
}

#[test]
fn no_ordinary_value_can_add_a_line_or_a_key() {
    let pool = |line: &str| format!("[pools.a]\nmax_nodes = 1\n{line}");
    assert_refused(&[
        (&pool("features = ['a Weight=9']"), "cannot hold ' '"),
        (&pool("features = [\"a\\nInclude x\"]"), "line break"),
        (&pool("gpu_type = 'a#'"), "cannot hold '#'"),
        (&pool("gpu_devices = '/dev/x Count=9'"), "cannot hold ' '"),
        (&pool("vm_size = 'a,b'"), "cannot hold ','"),
        ("[partitions.'p State=DOWN']\nnodes = ['n']", "cannot hold ' '"),
        ("[partitions.p]\nnodes = ['n']\noptions = { A = \"b\\nC=d\" }", "line break"),
        ("[pools.\"a\\nb\"]\nmax_nodes = 0\npool_id = 'a'", "printable name"),
    ]);
    assert!(parse_whole(&HEAD.replace("(10.0.0.4)", " SlurmUser=root")).is_err());
}

#[test]
fn no_damage_to_a_config_causes_a_panic() {
    let good = format!(
        "{HEAD}[pools.a]\nmax_nodes = 4\ncooldown = '1-2:3'\nmemory = '8G'\n[partitions.p]\npools = ['a']"
    );
    let mut random = fastrand::Rng::with_seed(7);
    let refused = (0..2000).filter(|_| {
        let mut chars: Vec<char> = good.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..chars.len());
            chars[at] = random.choice("é\n\"'[]{}=.:-9 #\\".chars().collect::<Vec<_>>()).unwrap();
        }
        parse_whole(&chars.iter().collect::<String>())
            .is_err_and(|message| message.starts_with("azbatch.toml"))
    });
    assert!(refused.count() > 1000);
}

#[test]
fn too_many_pools_are_refused() {
    let pools: String = (0..2001).map(|pool| format!("[pools.p{pool}]\nmax_nodes = 0\n")).collect();
    assert!(parse(&pools).unwrap_err().contains("the limit is 2000"));
}

#[test]
fn the_manual_describes_every_key_and_its_example_loads() {
    let manual = include_str!("../../../../docs/configuration.md");
    for table in ["", "[slurm]", "[batch.x]", "[pools.x]", "[partitions.x]", "[budget]"] {
        // A key that is like no other makes the error list them all.
        let message = parse_whole(&format!("{table}\nqqq = 1")).unwrap_err();
        let (_, keys) = message.split_once("use one of").expect(&message);
        for key in keys.split('`').skip(1).step_by(2) {
            assert!(
                [format!("`{key}`"), format!("`[{key}")].iter().any(|it| manual.contains(it)),
                "{table} {key}"
            );
        }
    }
    let (_, example) = manual.split_once("```toml").unwrap();
    parse_whole(example.split("```").next().unwrap()).unwrap();
}

#[test]
fn a_source_takes_what_it_leaves_out_from_its_table() {
    let config = parse(
        "[pools.a]\nmax_nodes = 1\n[pools.cpu]\nmax_nodes = 9\nvm_size = 'Standard_F8s_v2'\nprice = 0.4\nsources = [\n\
         { max_vms = 2 },\n{ priority = 'spot', price = 0.1 },\n{ pool_id = 'AMD', vm_size = 'Standard_F8as_v6' },\n]",
    )
    .unwrap();
    let shown =
        |it: &super::Source| format!("{} {} {} {:?} {}", it.id.0, it.name, it.pool_id, it.price, it.max_vms);
    assert_eq!(
        Vec::from_iter(config.sources().map(shown)),
        [
            "0 a a None 1",
            "1 cpu/cpu/dedicated cpu Some(0.4) 2",
            "2 cpu/cpu/spot cpu Some(0.1) 9",
            "3 cpu/amd AMD Some(0.4) 9"
        ]
    );
    let warnings = config.describe(&config.warnings);
    assert!(
        matches!(&warnings[..], [only] if only.contains("sources.2.pool_id: it has another size")),
        "{warnings:?}"
    );
}

#[test]
fn a_mistake_in_a_source_is_shown_at_its_line() {
    let with = |sources| format!("[pools.a]\nmax_nodes = 4\nsources = [\n{sources}\n]");
    let line = HEAD.lines().count() + 5;
    assert_refused(&[
        (&with(""), "pools.a.sources: list 1 to 20"),
        (&with("'x', 'y'"), "pools.a.sources: write a list of tables"),
        (
            &with("{ pool_id = 'x' },\n{ pool_id = 'X' }"),
            &format!(":{line}: pools.a.sources.1.pool_id: pool a/x also uses"),
        ),
        (&with("{},\n{ pool_id = 'a b' }"), &format!(":{line}: pools.a.sources.1.pool_id: \"a b\" is not")),
        (&with("{},\n{ batch = 'mian' }"), "did you mean `main`?"),
        (&with("{},\n{ max_nodes = 2 }"), &format!(":{line}: pools.a.sources.max_nodes: unknown key")),
        (&with("{ max_vms = 1 },\n{ pool_id = 'y', max_vms = 2 }"), "add up to only 3"),
    ]);
}
