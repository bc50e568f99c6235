//! The requests that only look.

use serde_json::{Value, json};

use super::lists::Selection;
use super::{Call, Reply, document, render};
use crate::odata;
use crate::server::http::Response;
use crate::world::api_error::ApiError;
use crate::world::keys::VmKey;
use crate::world::priority::Priority;
use crate::world::vm::{Vm, VmState};

const NODE_FILTERS: &[&str] =
    &["state", "startTaskInfo/state", "startTaskInfo/result", "startTaskInfo/exitCode"];

/// Publisher, offer, SKU, node agent and operating system.
const IMAGES: [[&str; 5]; 9] = [
    ["canonical", "ubuntu-24_04-lts", "server", "batch.node.ubuntu 24.04", "linux"],
    ["canonical", "ubuntu-24_04-lts", "server-gen1", "batch.node.ubuntu 24.04", "linux"],
    ["canonical", "ubuntu-24_04-lts", "server-arm64", "batch.node.ubuntu 24.04", "linux"],
    ["canonical", "0001-com-ubuntu-server-jammy", "22_04-lts", "batch.node.ubuntu 22.04", "linux"],
    ["microsoft-dsvm", "ubuntu-hpc", "2404", "batch.node.ubuntu 24.04", "linux"],
    ["microsoft-dsvm", "ubuntu-hpc", "2404-rocm", "batch.node.ubuntu 24.04", "linux"],
    ["almalinux", "almalinux", "8-gen2", "batch.node.el 8", "linux"],
    ["almalinux", "almalinux", "9-gen2", "batch.node.el 9", "linux"],
    ["microsoftwindowsserver", "windowsserver", "2022-datacenter", "batch.node.windows amd64", "windows"],
];

impl Call<'_> {
    pub(super) fn get_pool(&self) -> Reply {
        let pool = self.pool()?;
        if !self.conditions_hold(pool) {
            return Ok(Response::empty(304));
        }
        let body = render::pool(self.world.pool(pool), &self.request.origin, Selection::of(self.request));
        Ok(self.with_version(document(200, self.request, "pools/@Element", body), pool))
    }

    pub(super) fn list_pools(&self) -> Reply {
        let pools = self.world.pools(self.account).map(|(_, pool)| pool).enumerate();
        self.page("pools", &["id", "state", "allocationState", "vmSize"], pools, |pool, selection| {
            render::pool(pool, &self.request.origin, selection)
        })
    }

    pub(super) fn get_node(&self) -> Reply {
        let body = self.render_node(self.node()?, Selection::of(self.request));
        Ok(document(200, self.request, "nodes/@Element", body))
    }

    pub(super) fn list_nodes(&mut self) -> Reply {
        if self.request.parameter("$skiptoken").is_some() {
            self.world.turn_page(self.pool()?);
        }
        let vms = self.world.vms_from(self.pool()?, VmKey(self.page_start()?)).map(|vm| (vm.key.0, vm));
        self.page("nodes", NODE_FILTERS, vms, |vm, selection| self.render_node(vm, selection))
    }

    fn render_node(&self, vm: &Vm, selection: Selection) -> Value {
        render::node(vm, self.world.pool(vm.pool), &self.request.origin, selection)
    }

    pub(super) fn node_counts(&self) -> Reply {
        self.page(
            "poolnodecounts",
            &["poolId"],
            self.world.pools(self.account).enumerate(),
            |(key, pool), _| {
                let [dedicated, spot] = Priority::BOTH.map(|priority| {
                    render::counts(self.world.vms(*key).filter(|vm| vm.priority == priority))
                });
                json!({"poolId": pool.spec.id, "dedicated": dedicated, "lowPriority": spot})
            },
        )
    }

    pub(super) fn supported_images(&self) -> Reply {
        let filterable = ["osType", "verificationType", "nodeAgentSKUId"];
        self.page("supportedimages", &filterable, IMAGES.iter().enumerate(), |[publisher, offer, sku, agent, os], _| {
            json!({
                "imageReference": {"publisher": publisher, "offer": offer, "sku": sku, "version": "latest"},
                "nodeAgentSKUId": agent,
                "osType": os,
                "verificationType": "verified",
            })
        })
    }

    pub(super) fn list_files(&self) -> Reply {
        let vm = self.node()?;
        let modified = odata::iso_time(vm.state_since);
        self.page("files", &[], files(vm)?.into_iter().enumerate(), |(name, content), _| {
            json!({
                "name": name,
                "url": format!("{}{}/{name}", self.request.origin, self.request.path),
                "isDirectory": false,
                "properties": {"lastModified": modified, "contentLength": content.len().to_string()},
            })
        })
    }

    pub(super) fn get_file(&self) -> Reply {
        let vm = self.node()?;
        let found = files(vm)?.into_iter().find(|(name, _)| *name == self.route.file);
        let (_, content) =
            found.ok_or_else(|| ApiError::new(404, "FileNotFound", "The specified file does not exist."))?;
        let content = match self.request.header("ocp-range") {
            Some(range) => slice(content, range).ok_or_else(|| {
                ApiError::new(416, "InvalidRange", "The range specified is invalid for this file.")
            })?,
            None => content,
        };
        Ok(Response::bytes(200, "application/octet-stream", content)
            .with_header("ocp-batch-file-isdirectory", "False")
            .with_header("ocp-batch-file-url", format!("{}{}", self.request.origin, self.request.path))
            .with_header("ocp-creation-time", odata::http_date(vm.allocated))
            .with_header("Last-Modified", odata::http_date(vm.state_since)))
    }
}

/// Only a VM whose agent is in touch serves its files.
fn files(vm: &Vm) -> Result<Vec<(&'static str, &[u8])>, ApiError> {
    let refuse = |code| Err(ApiError::new(409, code, "The node's state does not allow this operation."));
    match (vm.state, &vm.task_run) {
        (VmState::Unusable, _) => refuse("NodeStateUnusable"),
        (VmState::Creating, _) => refuse("NodeBeingCreated"),
        (VmState::Starting, _) => refuse("NodeBeingStarted"),
        (VmState::Rebooting, _) => refuse("NodeBeingRebooted"),
        (VmState::Preempted | VmState::LeavingPool | VmState::Unknown, _) => {
            refuse("OperationNotValidOnNode")
        }
        (_, Some(run)) => Ok(vec![("startup/stderr.txt", &run.stderr), ("startup/stdout.txt", &run.stdout)]),
        (_, None) => Ok(Vec::new()),
    }
}

/// Applies `bytes=first-last`, where `last` is included and may be left out.
fn slice<'a>(content: &'a [u8], range: &str) -> Option<&'a [u8]> {
    let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    let end = if last.is_empty() { content.len() } else { last.parse::<usize>().ok()?.saturating_add(1) };
    content.get(first.parse().ok()?..end.min(content.len()))
}
