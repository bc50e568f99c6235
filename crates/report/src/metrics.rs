//! The status in Prometheus's text format.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::display::Stamp;
use super::status::{Bill, PoolStatus, Status};
use azbatch_core::config::Config;
use azbatch_state::tally::{BOUNDS, Histogram, PoolTally};

/// A name, a help text, and how to get the value. A value of `None` leaves the sample out.
type Gauge<Of> = (&'static str, &'static str, fn(&Of) -> Option<f64>);

/// The same for a counter or a histogram.
type Counted<Value> = (&'static str, &'static str, fn(&PoolTally) -> &Value);

const CLUSTER: [Gauge<Status>; 6] = [
    ("metrics_timestamp_seconds", "When these metrics were made.", |status| Some(seconds(status.at))),
    ("apply_due", "Whether Slurm or Batch differs from the config.", |status| {
        flag(!status.apply_due.is_empty())
    }),
    ("reconciler_running", "Whether a reconciler is running.", |status| flag(status.reconciler.running)),
    (
        "reconciler_needed",
        "Whether there are VMs, requests, cool-downs, caps or drains to look after.",
        |status| flag(status.reconciler.needed),
    ),
    (
        "reconciler_last_round_timestamp_seconds",
        "When the reconciler last completed a round; 0 if never.",
        |status| Some(status.reconciler.last_round.map_or(0.0, seconds)),
    ),
    ("slurm_up", "Whether slurmctld answered.", |status| flag(status.slurm_error.is_none())),
];

const POOL: [Gauge<PoolStatus>; 4] = [
    ("pool_paused", "1 if an administrator has paused the pool.", |pool| {
        Some(pool.chores.paused_since.is_some().into())
    }),
    ("pool_replacing_halted", "1 if so many nodes are sick that their VMs are left in place.", |pool| {
        Some(pool.chores.replacing_halted.is_some().into())
    }),
    ("pool_max_nodes", "The pool's max_nodes.", |pool| Some(pool.max_nodes.into())),
    ("pool_wanted_nodes", "Nodes that Slurm has powered up or is powering up.", |pool| {
        Some(pool.wanted.into())
    }),
];

/// For a table with `sources`, each of those has these in its place.
const SOURCE: [Gauge<PoolStatus>; 5] = [
    ("pool_stray_vm_age_seconds", "Age of the oldest VM that nothing needs; 0 if there is none.", |pool| {
        Some(pool.stray_seconds as f64)
    }),
    ("pool_cooling_down", "Whether the pool is left alone after a failure.", |pool| {
        flag(pool.cooldown.is_some())
    }),
    ("pool_capped", "Whether the budget lets the pool buy nothing.", |pool| flag(pool.capped.is_some())),
    ("pool_error", "Whether the Batch pool cannot be read or used.", |pool| flag(pool.error.is_some())),
    ("pool_price_missing", "Whether the price of a VM is unknown.", |pool| {
        flag(pool.price_per_hour.is_none())
    }),
];

const BILL: [Gauge<Bill>; 6] = [
    ("cost_per_hour", "What the present VMs cost in an hour; absent if unknown.", |bill| bill.cost_per_hour),
    ("cost_this_month", "What VMs have cost in this month (UTC); absent if unknown.", |bill| {
        bill.month.cost_this_month
    }),
    ("forecast_this_month", "What this month will cost at the recent rate.", |bill| {
        bill.month.forecast_this_month
    }),
    ("unpriced_vm_seconds", "The VM time that this month's cost leaves out for want of a price.", |bill| {
        Some(bill.month.unpriced_vm_hours * 3600.0)
    }),
    ("budget_per_hour", "The cap on the cost of an hour.", |bill| bill.budget_per_hour),
    ("budget_per_month", "The cap on the cost of a month.", |bill| bill.month.budget_per_month),
];

const COUNTERS: [Counted<u64>; 6] = [
    ("pool_vms_bought_total", "VMs that Azure has allocated.", |pool| &pool.bought),
    ("pool_stock_outs_total", "Resizes that fell short because Azure had no VMs.", |pool| &pool.stock_outs),
    ("pool_quota_refusals_total", "Resizes that fell short for want of quota.", |pool| &pool.quota_refusals),
    ("pool_azure_errors_total", "Azure's other errors.", |pool| &pool.errors),
    ("pool_evictions_total", "VMs that Azure took back.", |pool| &pool.evictions),
    ("pool_failed_boots_total", "VMs that failed before they had registered.", |pool| &pool.failed_boots),
];

const HISTOGRAMS: [Counted<Histogram>; 2] = [
    ("pool_allocation_seconds", "From a resize to the allocation of each VM.", |pool| &pool.allocation),
    ("pool_boot_seconds", "From a VM's allocation until it is ready.", |pool| &pool.boot),
];

fn flag(set: bool) -> Option<f64> {
    Some(set.into())
}

fn seconds(at: Stamp) -> f64 {
    (at.0.0 / 1000) as f64
}

pub fn render(config: &Config, status: &Status, hides_accounts: bool) -> String {
    let cluster = label("cluster", &status.cluster);
    let labels_of = |pool: &PoolStatus| {
        // After a node set moves to another Batch pool, the old one is listed under the same name until
        // it is empty. Prometheus refuses two samples with equal labels, so that one gets another.
        let leftover = if pool.configured { "" } else { ",configured=\"false\"" };
        format!(
            "{cluster},{},{}{leftover}",
            label("pool", &pool.name),
            label("priority", &pool.priority_in_words())
        )
    };
    let pools = || status.pools.iter().map(|pool| (labels_of(pool), pool));
    let sources =
        || status.pools.iter().flat_map(PoolStatus::suppliers).map(|source| (labels_of(source), source));
    let mut text = String::new();
    for (name, help, value) in CLUSTER {
        write_gauge(&mut text, name, help, [(cluster.clone(), value(status))]);
    }
    let vms = sources().flat_map(|(labels, pool)| {
        let sample =
            |(state, count): (_, u32)| (format!("{labels},{}", label("state", state)), Some(count.into()));
        pool.vms.by_state().map(sample)
    });
    write_gauge(&mut text, "pool_vms", "VMs in each state.", vms);
    for (name, help, value) in POOL {
        write_gauge(&mut text, name, help, pools().map(|(labels, pool)| (labels, value(pool))));
    }
    for (name, help, value) in SOURCE {
        write_gauge(&mut text, name, help, sources().map(|(labels, source)| (labels, value(source))));
    }
    let out_of_service = pools().filter(|_| status.slurm_error.is_none()).flat_map(|(labels, pool)| {
        [("reconciler", true), ("other", false)].map(|(by, is_ours)| {
            let groups = pool.out_of_service.iter().filter(|group| group.is_ours == is_ours);
            let count: usize = groups.map(|group| group.count).sum();
            (format!("{labels},{}", label("by", by)), Some(count as f64))
        })
    });
    write_gauge(&mut text, "pool_nodes_out_of_service", "Nodes that take no jobs.", out_of_service);
    let priced = |labels: &str| format!("{labels},{}", label("currency", &status.currency));
    let prices = sources().map(|(labels, pool)| (priced(&labels), pool.price_per_hour));
    write_gauge(&mut text, "pool_price_per_hour", "The price of one VM; absent if unknown.", prices);
    for (name, help, value) in BILL {
        write_gauge(&mut text, name, help, [(priced(&cluster), value(&status.bill))]);
        let of_pools = pools().map(|(labels, pool)| (priced(&labels), value(&pool.bill)));
        write_gauge(&mut text, &format!("pool_{name}"), help, of_pools);
    }
    let hidden = [(cluster.clone(), flag(hides_accounts))];
    write_gauge(&mut text, "accounts_hidden", "Whether accounts are left out for PrivateData.", hidden);
    if !hides_accounts {
        write_accounts(&mut text, &priced(&cluster), status);
    }
    write_counts(&mut text, &cluster, config, status);
    text
}

fn write_accounts(text: &mut String, labels: &str, status: &Status) {
    let budgets = status.accounts.iter().flat_map(|account| {
        let month = ("month", account.month.cost_this_month, account.month.budget_per_month);
        [month, ("total", Some(account.cost_total), account.budget_total)].map(|(period, cost, budget)| {
            let labels = format!("{labels},{},{}", label("account", &account.name), label("period", period));
            ((labels.clone(), budget.and(cost)), (labels, budget))
        })
    });
    let (costs, budgets): (Vec<_>, Vec<_>) = budgets.unzip();
    write_gauge(text, "account_cost", "What an account and its sub-accounts have spent of a budget.", costs);
    write_gauge(text, "account_budget", "What an account and its sub-accounts may spend.", budgets);
}

/// Every pool and partition has its series from the start, or Prometheus would miss the first increase.
fn write_counts(text: &mut String, cluster: &str, config: &Config, status: &Status) {
    let (idle, tally) = (PoolTally::default(), &status.tally);
    let names: BTreeSet<_> =
        status.pools.iter().flat_map(PoolStatus::suppliers).map(|source| &source.name).collect();
    let pools = || {
        names.iter().map(|&name| {
            (format!("{cluster},{}", label("pool", name)), tally.pools.get(name).unwrap_or(&idle))
        })
    };
    for (name, help, count) in COUNTERS {
        let lines = pools().map(|(labels, pool)| format!("{{{labels}}} {}", count(pool)));
        write_family(text, name, help, "counter", lines);
    }
    for (name, help, times) in HISTOGRAMS {
        let lines = pools().flat_map(|(labels, pool)| histogram_lines(&labels, times(pool)));
        write_family(text, name, help, "histogram", lines);
    }
    // The site's own partitions may hold our nodes too.
    let partitions: BTreeSet<_> =
        config.partitions.iter().map(|it| &it.name).chain(tally.waits.keys()).collect();
    let lines = partitions.into_iter().flat_map(|name| {
        let labels = format!("{cluster},{}", label("partition", name));
        histogram_lines(&labels, tally.waits.get(name).unwrap_or(&Histogram::default()))
    });
    write_family(text, "job_wait_seconds", "From a job's submission to its start.", "histogram", lines);
}

fn histogram_lines(labels: &str, times: &Histogram) -> Vec<String> {
    let bucket = |bound: &str, count| format!("_bucket{{{labels},le=\"{bound}\"}} {count}");
    let buckets = BOUNDS.iter().zip(times.at_most).map(|(bound, count)| bucket(&bound.to_string(), count));
    let sum = format!("_sum{{{labels}}} {}", times.sum_millis as f64 / 1000.0);
    buckets.chain([bucket("+Inf", times.count), sum, format!("_count{{{labels}}} {}", times.count)]).collect()
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn write_gauge(
    text: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, Option<f64>)>,
) {
    let known = samples.into_iter().filter_map(|(labels, value)| Some(format!("{{{labels}}} {}", value?)));
    write_family(text, name, help, "gauge", known);
}

/// Each of `lines` is what follows the name in a sample.
fn write_family(text: &mut String, name: &str, help: &str, kind: &str, lines: impl Iterator<Item = String>) {
    for (index, line) in lines.enumerate() {
        if index == 0 {
            let _ = writeln!(text, "# HELP azbatch_{name} {help}\n# TYPE azbatch_{name} {kind}");
        }
        let _ = writeln!(text, "azbatch_{name}{line}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::tests::eventful;

    fn text_of(status: &Status) -> String {
        render(&crate::test_config("/state".as_ref(), ""), status, false)
    }

    #[test]
    fn a_vm_without_a_price_leaves_the_known_part_of_a_cost() {
        let text = text_of(&eventful());
        assert!(text.contains(
            "azbatch_pool_cost_per_hour{cluster=\"demo\",pool=\"a\",priority=\"spot\",currency=\"USD\"} 12\n"
        ));
        assert!(!text.contains("cost_per_hour{cluster=\"demo\",pool=\"old\""));
        for known_part in [
            "per_hour{cluster=\"demo\",currency=\"USD\"} 12\n",
            "this_month{cluster=\"demo\",currency=\"USD\"} 0.",
        ] {
            assert!(text.contains(&format!("\nazbatch_cost_{known_part}")), "{text}");
        }
    }

    #[test]
    fn a_pool_that_has_done_nothing_counts_from_zero() {
        let text = text_of(&eventful());
        for line in [
            r#"azbatch_pool_evictions_total{cluster="demo",pool="b"} 0"#,
            r#"azbatch_pool_boot_seconds_bucket{cluster="demo",pool="b",le="+Inf"} 0"#,
            r#"azbatch_job_wait_seconds_count{cluster="demo",partition="p"} 0"#,
        ] {
            assert!(text.lines().any(|it| it == line), "{line} is not in:\n{text}");
        }
    }
}
