//! The requests that change something.

use super::bodies::Body;
use super::{Call, Reply};
use crate::server::http::Response;
use crate::world::api_error::ApiError;
use crate::world::keys::PoolKey;
use crate::world::pool::PoolSpec;
use crate::world::requests::PoolPatch;

impl Call<'_> {
    pub(super) fn create_pool(&mut self) -> Reply {
        let mut body = Body::of(self.request)?;
        let spec = PoolSpec {
            id: body.required("id")?,
            vm_size: body.required("vmSize")?,
            start_task: body.optional("startTask")?,
            metadata: body.optional("metadata")?.unwrap_or_default(),
            auto_scale: body.optional("enableAutoScale")?.unwrap_or_default(),
            inter_node_communication: body.optional("enableInterNodeCommunication")?.unwrap_or_default(),
            other: body.stored_properties(),
        };
        let size = body.resize()?;
        body.finish()?;
        let machine = spec.other.get("virtualMachineConfiguration");
        let machine = machine.ok_or_else(|| ApiError::missing_property("virtualMachineConfiguration"))?;
        if let Some(name) =
            ["imageReference", "nodeAgentSKUId"].into_iter().find(|name| machine[name].is_null())
        {
            return Err(ApiError::missing_property(name));
        }
        let url = format!("{}/pools/{}", self.request.origin, spec.id);
        let pool = self.world.create_pool(self.account, spec, size)?;
        Ok(self
            .with_version(Response::empty(201), pool)
            .with_header("Location", &url)
            .with_header("DataServiceId", url))
    }

    pub(super) fn patch_pool(&mut self) -> Reply {
        let pool = self.pool_to_change()?;
        let mut body = Body::of(self.request)?;
        let patch = PoolPatch {
            start_task: body.optional("startTask")?.map(Some),
            metadata: body.optional("metadata")?,
            vm_size: body.optional("vmSize")?,
            inter_node_communication: body.optional("enableInterNodeCommunication")?,
            other: body.stored_properties(),
        };
        body.finish()?;
        self.world.patch_pool(pool, patch, None)?;
        self.accepted(200, pool)
    }

    pub(super) fn replace_pool_properties(&mut self) -> Reply {
        let pool = self.pool()?;
        let mut body = Body::of(self.request)?;
        let packages = "applicationPackageReferences";
        let patch = PoolPatch {
            start_task: Some(body.optional("startTask")?),
            metadata: Some(body.required("metadata")?),
            other: [(packages.to_owned(), body.required(packages)?)].into_iter().collect(),
            ..PoolPatch::default()
        };
        body.finish()?;
        self.world.patch_pool(pool, patch, None)?;
        self.accepted(204, pool)
    }

    pub(super) fn delete_pool(&mut self) -> Reply {
        let pool = self.pool_to_change()?;
        self.world.delete_pool(pool, None)?;
        Ok(Response::empty(202))
    }

    pub(super) fn disable_auto_scale(&mut self) -> Reply {
        let pool = self.pool()?;
        self.world.disable_auto_scale(pool)?;
        self.accepted(200, pool)
    }

    pub(super) fn resize(&mut self) -> Reply {
        let pool = self.pool_to_change()?;
        let mut body = Body::of(self.request)?;
        let resize = body.resize()?;
        body.deallocation_option()?;
        body.finish()?;
        self.world.resize(pool, resize, None)?;
        self.accepted(202, pool)
    }

    pub(super) fn stop_resize(&mut self) -> Reply {
        let pool = self.pool_to_change()?;
        self.world.stop_resize(pool, None)?;
        self.accepted(202, pool)
    }

    pub(super) fn remove_nodes(&mut self) -> Reply {
        let pool = self.pool_to_change()?;
        let mut body = Body::of(self.request)?;
        let ids: Vec<String> = body.required("nodeList")?;
        body.resize_timeout()?;
        body.deallocation_option()?;
        body.finish()?;
        self.world.remove_nodes(pool, &ids, None)?;
        self.accepted(202, pool)
    }

    pub(super) fn reboot_node(&mut self) -> Reply {
        let vm = self.node()?.key;
        self.world.request_reboot(vm)?;
        Ok(Response::empty(202))
    }

    /// The pool, if the request's conditional headers hold for it.
    fn pool_to_change(&self) -> Result<PoolKey, ApiError> {
        let pool = self.pool()?;
        if self.conditions_hold(pool) { Ok(pool) } else { Err(ApiError::condition_not_met()) }
    }

    fn accepted(&self, status: u16, pool: PoolKey) -> Reply {
        let url = format!("{}{}", self.request.origin, self.request.path);
        Ok(self.with_version(Response::empty(status), pool).with_header("DataServiceId", url))
    }
}
