//! The status in Prometheus's text format.

use std::fmt::Write;

use super::display::Stamp;
use super::status::{Bill, PoolStatus, Status};

/// A name, a help text, and how to get the value. A value of `None` leaves the sample out.
type Gauge<Of> = (&'static str, &'static str, fn(&Of) -> Option<f64>);

const CLUSTER: [Gauge<Status>; 4] = [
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

const POOL: [Gauge<PoolStatus>; 6] = [
    ("pool_max_nodes", "The pool's max_nodes.", |pool| Some(pool.max_nodes.into())),
    ("pool_wanted_nodes", "Nodes that Slurm has powered up or is powering up.", |pool| {
        Some(pool.wanted.into())
    }),
    ("pool_stray_vm_age_seconds", "Age of the oldest VM that nothing needs; 0 if there is none.", |pool| {
        Some(pool.stray_seconds as f64)
    }),
    ("pool_cooling_down", "Whether the pool is left alone after a failure.", |pool| {
        flag(pool.cooldown.is_some())
    }),
    ("pool_capped", "Whether the budget lets the pool buy nothing.", |pool| flag(pool.capped.is_some())),
    ("pool_error", "Whether the Batch pool cannot be read or used.", |pool| flag(pool.error.is_some())),
];

const BILL: [Gauge<Bill>; 4] = [
    ("cost_per_hour", "What the present VMs cost in an hour; absent if unknown.", |bill| bill.cost_per_hour),
    ("cost_this_month", "What VMs have cost in this month (UTC); absent if unknown.", |bill| {
        bill.month.cost_this_month
    }),
    ("budget_per_hour", "The cap on the cost of an hour.", |bill| bill.budget_per_hour),
    ("budget_per_month", "The cap on the cost of a month.", |bill| bill.month.budget_per_month),
];

fn flag(set: bool) -> Option<f64> {
    Some(set.into())
}

fn seconds(at: Stamp) -> f64 {
    (at.0.0 / 1000) as f64
}

pub fn render(status: &Status) -> String {
    let cluster = label("cluster", &status.cluster);
    let pools = || {
        status.pools.iter().map(|pool| {
            let priority = label("priority", &pool.priority.to_string());
            // After a node set moves to another Batch pool, the old one is listed under the same name until
            // it is empty. Prometheus refuses two samples with equal labels, so that one gets another.
            let leftover = if pool.configured { "" } else { ",configured=\"false\"" };
            (format!("{cluster},{},{priority}{leftover}", label("pool", &pool.name)), pool)
        })
    };
    let mut text = String::new();
    for (name, help, value) in CLUSTER {
        write_gauge(&mut text, name, help, [(cluster.clone(), value(status))]);
    }
    let vms = pools().flat_map(|(labels, pool)| {
        let sample =
            |(state, count): (_, u32)| (format!("{labels},{}", label("state", state)), Some(count.into()));
        pool.vms.by_state().map(sample)
    });
    write_gauge(&mut text, "pool_vms", "VMs in each state.", vms);
    for (name, help, value) in POOL {
        write_gauge(&mut text, name, help, pools().map(|(labels, pool)| (labels, value(pool))));
    }
    let priced = |labels: &str| format!("{labels},{}", label("currency", &status.currency));
    let prices = pools().map(|(labels, pool)| (priced(&labels), pool.price_per_hour));
    write_gauge(&mut text, "pool_price_per_hour", "The price of one VM; absent if unknown.", prices);
    for (name, help, value) in BILL {
        write_gauge(&mut text, name, help, [(priced(&cluster), value(&status.bill))]);
        let of_pools = pools().map(|(labels, pool)| (priced(&labels), value(&pool.bill)));
        write_gauge(&mut text, &format!("pool_{name}"), help, of_pools);
    }
    text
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
    let known = samples.into_iter().filter_map(|(labels, value)| Some((labels, value?)));
    for (index, (labels, value)) in known.enumerate() {
        if index == 0 {
            let _ = writeln!(text, "# HELP azbatch_{name} {help}\n# TYPE azbatch_{name} gauge");
        }
        let _ = writeln!(text, "azbatch_{name}{{{labels}}} {value}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::tests::eventful;

    #[test]
    fn a_vm_without_a_price_leaves_the_known_part_of_a_cost() {
        let text = render(&eventful());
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
    fn the_example_alerts_use_only_metrics_that_exist() {
        let mut status = eventful();
        (status.bill.month.budget_per_month, status.bill.cost_per_hour) = (Some(1.0), Some(1.0));
        let text = render(&status);
        let words = include_str!("../../../etc/prometheus/alerts.yml")
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        let used: Vec<_> = words.filter(|word| word.starts_with("azbatch_")).collect();
        assert!(used.len() >= 3);
        for name in used {
            assert!(text.contains(&format!("\n{name}{{")), "{name}");
        }
    }
}
