//! What a report shows of a state folder that the first release left. No Slurm runs.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use azbatch_core::model::{Clock, ledger::Ledger};
use azbatch_state::prices::PriceBook;
use azbatch_sys::clock::SystemClock;
use tempfile::TempDir;
use testbed::stdout_of;

use crate::assert_in_order;

/// `costs.csv` there is what that release printed for it.
const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/formats/costs-1/.");

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = tempfile::tempdir().unwrap();
        stdout_of(Command::new("cp").args(["-r", RECORDED]).arg(folder.path()));
        Folder(folder)
    }

    fn run(&self, words: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slurm-azbatch"));
        command.current_dir(&self.0).args(["--config", "azbatch.toml"]).args(words.split(' '));
        command.stdin(Stdio::null()).output().unwrap()
    }

    #[track_caller]
    fn text(&self, words: &str) -> String {
        let output = self.run(words);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn error(&self, words: &str) -> String {
        let output = self.run(words);
        assert!(!output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn statements(&self) -> String {
        let months =
            |by| ["02", "03"].map(|month| self.text(&format!("cost --to 2026-{month} --by {by} --csv")));
        ["pool", "job", "account"].map(months).concat().concat()
    }

    fn edit_config(&self, old: &str, new: &str) {
        let path = self.0.path().join("azbatch.toml");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(old, new)).unwrap();
    }

    /// Does to the prices what a reconciler's round does.
    fn note_prices(&self) {
        let config = azbatch_sys::config_file::load(Some(&self.0.path().join("azbatch.toml"))).unwrap();
        PriceBook::in_force(&config, &Ledger::default(), SystemClock.now())
            .unwrap()
            .write(self.0.path())
            .unwrap();
    }
}

#[test]
fn costs_that_the_first_release_recorded_stay_the_same_whatever_becomes_of_the_config() {
    let (folder, recorded) =
        (Folder::new(), std::fs::read_to_string(Path::new(RECORDED).join("costs.csv")).unwrap());
    assert_eq!(folder.statements(), recorded);
    for (old, new) in [
        ("3.02", "1.51"),
        ("price = 1.5\n", "price = 4\n"),
        ("price = 1.51", ""),
        ("\"spot\"", "\"spot\"\nprice = 9"),
        (
            "[pools.set]",
            "[pools.renamed]\npool_id = 'set'\nprice = 8\nmax_nodes = 1\n[pools.set]\npool_id = 'x'",
        ),
    ] {
        folder.edit_config(old, new);
        assert_eq!(folder.statements(), recorded, "{new}");
        folder.note_prices();
        assert_eq!(folder.statements(), recorded, "{new}");
    }
}

#[test]
fn a_correction_changes_just_its_pool_and_time_and_is_named_in_the_statement() {
    let folder = Folder::new();
    let (before, february) = (folder.statements(), folder.text("cost --to 2026-03"));
    let reprice = "reprice set --price 1 --from 2026-01 --to 2026-02 --reason invoice";
    assert!(
        folder
            .error(reprice)
            .contains("standard_f2s_v2 and standard_f8s_v2 in that time; name one with --size")
    );
    let reprice = &format!("{reprice} --size Standard_F8s_v2");
    assert!(folder.error(reprice).contains("pass --yes"));
    for (old, new, words) in
        [("set", "sit", "no pool sit"), ("2026-02", "2999-01", "not come"), ("e 1", "e NaN", "number")]
    {
        assert!(folder.error(&format!("{} --yes", reprice.replace(old, new))).contains(words), "{new}");
    }
    assert_eq!(folder.statements(), before);

    assert!(folder.text(&format!("{reprice} --yes")).contains("will cost 2.0000 USD, instead of 6.0400"));
    folder.note_prices();
    let january = folder.text("cost --to 2026-02");
    assert_in_order(
        &january,
        &["total", "7.9900", "Corrected at", "set standard_f8s_v2 cost 1 an hour", "(invoice)"],
    );
    assert_eq!(folder.text("cost --to 2026-03"), february);
}

#[test]
fn without_the_records_a_report_says_where_to_ask() {
    let folder = Folder::new();
    std::fs::create_dir(folder.0.path().join("empty")).unwrap();
    for (old, new) in [("\".\"", "\"missing\""), ("missing", "empty")] {
        folder.edit_config(old, new);
        for verb in ["cost", "status", "metrics", "why set-0"] {
            assert!(folder.error(verb).contains("ask on the controller, head"), "{verb}");
        }
    }
}
