//! What the job asks on each node, and what the answers mean.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::report::{Cause, Outcome, Stage};
use crate::check::findings::Status;
use azbatch_core::hostlist::compress_sorted;
use azbatch_report::narrate::counted;

/// Its arguments are the questions.
pub const SCRIPT: &str = include_str!("answer.sh");

pub enum Question {
    Name(String),
    Mount(String),
    /// A user's name, and the id that goes with it.
    User(String, u32),
    Home(String),
    /// The job has been given so many GPUs.
    Gpus(u32),
    /// NVIDIA's driver shows so many GPUs.
    Driver(u32),
}

/// The address of each node's VM.
pub type Addresses = BTreeMap<String, Option<IpAddr>>;

impl Question {
    pub fn argument(&self) -> String {
        match self {
            Question::Name(node) => format!("name:{node}"),
            Question::Mount(folder) => format!("mount:{folder}"),
            Question::User(name, _) => format!("user:{name}"),
            Question::Home(folder) => format!("folder:{folder}"),
            Question::Gpus(_) => "gpus:".into(),
            Question::Driver(_) => "driver:".into(),
        }
    }

    fn stage(&self) -> Stage {
        match self {
            Question::Name(_) => Stage::Names,
            Question::Mount(_) => Stage::Mounts,
            Question::User(..) | Question::Home(_) => Stage::Users,
            Question::Gpus(_) | Question::Driver(_) => Stage::Gpus,
        }
    }

    /// What is wrong with a node's answer: how much it matters, the cause and the fix.
    fn fault(&self, node: &str, answer: &str, addresses: &Addresses) -> Option<(Status, String, String)> {
        const NAMES: &str = "see that the VMs run this release's agent (slurm-azbatch apply), and that its name server is first in their resolv.conf";
        const DRIVER: &str = "use an image with NVIDIA's driver, or install that in [agent] `script`";
        let problem = |cause: String, fix: &str| Some((Status::Problem, cause, fix.to_owned()));
        let warning = |cause: String, fix: &str| Some((Status::Warning, cause, fix.to_owned()));
        match (self, answer) {
            (Question::Name(name), "") => problem(format!("the name {name} does not resolve"), NAMES),
            (Question::Name(name), _) => {
                let address = addresses.get(name).copied().flatten().filter(|_| name != node)?;
                let cause = format!("the name {name} resolves to {answer}, but its VM is at {address}");
                problem(cause, "remove that name from the image's /etc/hosts, or from your DNS")
                    .filter(|_| answer.parse() != Ok(address))
            }
            (Question::Mount(folder), "") => problem(
                format!("{folder} is not mounted, or does not answer"),
                "see that its server answers the VMs' subnet, and that [agent] `script` leaves it mounted",
            ),
            (Question::User(name, uid), "") => problem(
                format!("the user {name} is not known"),
                &format!(
                    "add \"{name}:{uid}:GID:HOME\" to [agent] `users`, as `getent passwd {name}` has them, and run slurm-azbatch apply, or join the VMs to your directory"
                ),
            ),
            (Question::User(name, uid), _) if answer.parse() != Ok(*uid) => problem(
                format!("the user {name} has uid {answer}, not {uid}"),
                "give the user the same uid on the controller and on the VMs",
            ),
            (Question::Home(folder), "") => warning(
                format!("the home folder {folder} is missing"),
                "make it on a shared file system, and list that in [agent] `mounts`",
            ),
            (Question::Gpus(count), _) if answer.parse() != Ok(*count) => problem(
                format!("Slurm gave the job {answer} of {}", counted(*count as usize, "GPU")),
                "slurm-azbatch apply, which writes gres.conf",
            ),
            (Question::Driver(_), "") => {
                warning("there is no nvidia-smi, so no driver was tested".into(), DRIVER)
            }
            (Question::Driver(count), _) if answer.parse().unwrap_or(0) < *count => {
                problem(format!("nvidia-smi shows {answer} of {}", counted(*count as usize, "GPU")), DRIVER)
            }
            _ => None,
        }
    }
}

/// One outcome for each kind of question, or `None` unless every node has answered them all.
pub fn judge(questions: &[Question], output: &str, addresses: &Addresses) -> Option<Vec<Outcome>> {
    let mut faults = Vec::<(Stage, (Status, String, String), Vec<&String>)>::new();
    for (number, question) in questions.iter().enumerate() {
        for node in addresses.keys() {
            let answer = output.lines().find_map(|line| line.strip_prefix(&format!("{node} {number} ")))?;
            let Some(fault) = question.fault(node, answer.trim(), addresses) else { continue };
            match faults.iter_mut().find(|(_, known, _)| *known == fault) {
                Some((.., nodes)) => nodes.push(node),
                None => faults.push((question.stage(), fault, vec![node])),
            }
        }
    }
    let outcome = |stage| {
        let found = faults.iter().filter(|(of, ..)| *of == stage);
        match found.min_by_key(|(_, (status, ..), _)| *status != Status::Problem) {
            Some((_, (status, cause, fix), nodes)) => Outcome {
                status: *status,
                ..Outcome::problem(
                    stage,
                    Cause::WrongOnNode,
                    format!("on {}, {cause}", compress_sorted(nodes)),
                    fix,
                )
            },
            None => all_is_well(stage, questions),
        }
    };
    Some([Stage::Names, Stage::Mounts, Stage::Users, Stage::Gpus].map(outcome).into())
}

fn all_is_well(stage: Stage, questions: &[Question]) -> Outcome {
    let subjects = questions.iter().filter(|it| it.stage() == stage).filter_map(|question| match question {
        Question::Name(text) | Question::Mount(text) | Question::User(text, _) => Some(text.clone()),
        Question::Gpus(count) => Some(counted(*count as usize, "GPU")),
        Question::Home(_) | Question::Driver(_) => None,
    });
    let subjects = Vec::from_iter(subjects).join(", ");
    let skipped = |text| Outcome::new(stage, Status::Skipped, text);
    match (stage, subjects.is_empty()) {
        (Stage::Mounts, true) => skipped("[agent] has no `mounts`"),
        (Stage::Users, true) => skipped("the job ran as root, and [agent] has no `users`")
            .fix("pass --user with the name of someone who will run jobs"),
        (_, true) => skipped("the pool has no GPUs"),
        (_, false) => Outcome::new(stage, Status::Ok, format!("each node finds {subjects}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_answer_is_a_problem_and_a_missing_one_is_no_verdict() {
        let addresses = Addresses::from([("a-0".into(), None), ("a-1".into(), "10.0.0.2".parse().ok())]);
        let questions = [Question::Name("a-1".into()), Question::User("ada".into(), 7), Question::Driver(2)];
        let output = "a-0 0 10.0.0.9\na-0 1 8\na-0 2 \na-1 0 127.0.1.1\na-1 1 7\na-1 2 1\n";
        let messages = judge(&questions, output, &addresses).unwrap().into_iter().map(|it| it.message);
        let expected = [
            "on a-0, the name a-1 resolves to 10.0.0.9, but its VM is at 10.0.0.2",
            "[agent] has no `mounts`",
            "on a-0, the user ada has uid 8, not 7",
            "on a-1, nvidia-smi shows 1 of 2 GPUs",
        ];
        assert_eq!(Vec::from_iter(messages), expected);
        assert!(judge(&questions, &output.replace("a-1 1 7\n", ""), &addresses).is_none());
    }
}
