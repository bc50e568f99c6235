//! Reads a `job_ran` line several times faster than serde. A history may hold a million, and little else.

use super::line::{Line, number_after};
use azbatch_core::model::Time;
use azbatch_core::model::event::JobRun;

impl Line<'_> {
    /// The line's run, written over `run` so that its strings are used again. `None` for a torn line.
    pub fn job_run<'r>(&self, run: &'r mut JobRun) -> Option<&'r JobRun> {
        if read_as_written(self.fields, run).is_none() {
            *run = serde_json::from_str(self.text).ok()?;
        }
        Some(run)
    }
}

/// Knows only the order in which we write the fields, and no escapes. The rest is left to serde.
fn read_as_written(fields: &str, run: &mut JobRun) -> Option<()> {
    let JobRun { job, display_id, name, user, account, partition, nodes, submitted, started, ended, tres } =
        run;
    let mut fields = Fields(fields);
    *job = fields.number(",\"job\":")?;
    *display_id = fields.text(",\"display_id\":\"").map(str::to_owned);
    fields.text(",\"name\":\"")?.clone_into(name);
    fields.text(",\"user\":\"")?.clone_into(user);
    fields.text(",\"account\":\"")?.clone_into(account);
    fields.text(",\"partition\":\"")?.clone_into(partition);
    fields.text(",\"nodes\":\"")?.clone_into(nodes);
    *submitted = fields.number(",\"submitted\":").map(Time);
    *started = Time(fields.number(",\"started\":")?);
    *ended = Time(fields.number(",\"ended\":")?);
    fields.text(",\"tres\":\"")?.clone_into(tres);
    (fields.0 == "}\n").then_some(())
}

/// What is left of a line. A field that is not next, or not plain, is left where it is.
struct Fields<'a>(&'a str);

impl<'a> Fields<'a> {
    fn number<N: TryFrom<u64>>(&mut self, key: &str) -> Option<N> {
        let (number, rest) = number_after(key, self.0)?;
        let number = number.try_into().ok()?;
        self.0 = rest;
        Some(number)
    }

    fn text(&mut self, key: &str) -> Option<&'a str> {
        let value = self.0.strip_prefix(key)?;
        let (text, rest) =
            value.split_at(value.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?);
        self.0 = rest.strip_prefix('"')?;
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::line;
    use azbatch_core::model::event::{Event, EventKind};

    fn written(run: &JobRun) -> String {
        let mut bytes = Vec::new();
        line::write(&mut bytes, &Event { at: Time(1), kind: EventKind::JobRan(run.clone()) }).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    fn random_run(random: &mut fastrand::Rng, pieces: &[&str]) -> JobRun {
        let [display_id, name, user, account, partition, nodes, tres] =
            [(); 7].map(|()| (0..random.usize(..3)).map(|_| *random.choice(pieces).unwrap()).collect());
        let [submitted, started, ended] = [(); 3].map(|()| Time(random.i64(0..) >> random.u32(..64)));
        let (display_id, submitted) =
            (random.bool().then_some(display_id), random.bool().then_some(submitted));
        let job = random.u32(..);
        JobRun { job, display_id, name, user, account, partition, nodes, submitted, started, ended, tres }
    }

    #[test]
    fn a_plain_run_needs_no_serde() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(1), JobRun::default());
        for _ in 0..1000 {
            let run = random_run(&mut random, &["a", "é", ",", "}", "="]);
            read_as_written(Line::read(&written(&run)).ok().unwrap().fields, &mut read).unwrap();
            assert_eq!(read, run);
        }
    }

    #[test]
    fn any_line_reads_as_serde_reads_it() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(2), JobRun::default());
        let pieces = ["a", "a", "a", "é", "0", "9", "-", ",", "}", " ", "\"", "\\", "\t"];
        for _ in 0..20_000 {
            let mut text = written(&random_run(&mut random, &pieces));
            let place = random.usize(text.find(",\"job\"").unwrap()..text.len());
            match random.u8(..3) {
                0 if text.is_char_boundary(place) => text.replace_range(place.., "\n"),
                1 if text.is_char_boundary(place) => text.insert_str(place, random.choice(pieces).unwrap()),
                _ => {}
            }
            let line = Line::read(&text).ok().unwrap();
            assert_eq!(line.job_run(&mut read), serde_json::from_str(&text).ok().as_ref(), "{text}");
        }
    }
}
