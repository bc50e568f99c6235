//! Prints figures beside their targets.

use std::process::ExitCode;

use crate::measure::quantile;

#[derive(Default)]
pub struct Report {
    missed: Vec<String>,
}

impl Report {
    /// A figure that has no target, such as a baseline.
    pub fn note(&mut self, label: &str, value: f64, unit: &str) {
        println!("  {label:<62} {} {unit}", aligned(value));
    }

    pub fn at_most(&mut self, label: &str, value: f64, limit: f64, unit: &str) {
        let met = value <= limit;
        let verdict = if met { "met" } else { "MISSED" };
        println!("  {label:<62} {} {unit:<5} target {limit:<6} {verdict}", aligned(value));
        if !met {
            self.missed.push(label.to_owned());
        }
    }

    /// The median is held to the target, and the worst is shown beside it.
    pub fn median_at_most(&mut self, label: &str, seconds: &[f64], limit: f64) {
        self.at_most(label, quantile(seconds, 0.5), limit, "s");
        self.note(&format!("  the worst of {}", seconds.len()), quantile(seconds, 1.0), "s");
    }

    pub fn finish(self) -> ExitCode {
        if self.missed.is_empty() {
            return ExitCode::SUCCESS;
        }
        println!("\nMissed: {}", self.missed.join("; "));
        ExitCode::FAILURE
    }
}

fn aligned(value: f64) -> String {
    let decimals = if value.fract() == 0.0 || value >= 100.0 { 0 } else { 2 };
    format!("{value:>8.decimals$}")
}
