//! The file in which Slurm tells ResumeProgram which job each node is for.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use azbatch_core::hostlist;
use azbatch_core::model::JobId;
use azbatch_sys::fs::read_bytes;

use crate::detach::RESUME_FILE;

const LIMIT: u64 = 64 << 20;

#[derive(Deserialize)]
struct ResumeFile {
    jobs: Vec<ResumedJob>,
}

#[derive(Deserialize)]
struct ResumedJob {
    job_id: JobId,
    /// Slurm 22.05 calls it `nodes`.
    #[serde(alias = "nodes")]
    nodes_resume: Option<String>,
}

/// The first job that Slurm lists for each node.
#[derive(Default)]
pub struct JobsByNode(HashMap<String, JobId>);

impl JobsByNode {
    /// `None` unless Slurm has named a file. One that cannot be used costs nothing but the hint.
    pub fn from_environment() -> Option<JobsByNode> {
        let path = std::env::var_os(RESUME_FILE)?;
        let jobs = read_bytes(Path::new(&path), LIMIT).and_then(|bytes| Self::parse(&bytes));
        Some(jobs.inspect_err(|error| log::warn!("ignoring {RESUME_FILE}: {error:#}")).unwrap_or_default())
    }

    fn parse(bytes: &[u8]) -> Result<JobsByNode> {
        // Slurm may write the string's closing NUL too.
        let json = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        let mut jobs = HashMap::new();
        for job in serde_json::from_slice::<ResumeFile>(json)?.jobs {
            for node in hostlist::expand(&job.nodes_resume.unwrap_or_default())? {
                jobs.entry(node).or_insert(job.job_id);
            }
        }
        Ok(JobsByNode(jobs))
    }

    pub(super) fn group(&self, nodes: &[String]) -> BTreeMap<Option<JobId>, Vec<String>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            groups.entry(self.0.get(node).copied()).or_default().push(node.clone());
        }
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_grouped_by_job_in_the_old_layout_and_the_new() {
        let old =
            r#"{"jobs":[{"job_id":7,"nodes":"a-[0-1]"},{"job_id":8,"nodes":"a-1"}],"all_nodes":"a-[0-2]"}"#;
        let new = r#"{"jobs":[{"job_id":7,"nodes_alloc":"a-[0-2]","nodes_resume":"a-[0-1]","extra":null},
            {"job_id":8,"nodes_resume":null}],"all_nodes_resume":"a-[0-2]"}"#;
        let nodes = hostlist::expand("a-[0-2]").unwrap();
        for text in [old, new] {
            let groups = JobsByNode::parse(text.as_bytes()).unwrap().group(&nodes);
            assert_eq!(groups, [(None, nodes[2..].to_vec()), (Some(7), nodes[..2].to_vec())].into());
        }
    }
}
