//! Batch's data plane: requests in, the world's answer out.

mod auth;
mod bodies;
mod lists;
mod reads;
mod render;
mod writes;

use serde_json::{Value, json};

use crate::odata;
use crate::server::http::{Request, Response};
use crate::services::Services;
use crate::world::World;
use crate::world::api_error::ApiError;
use crate::world::api_fault::{Failure, Operation};
use crate::world::keys::{AccountKey, PoolKey};
use crate::world::vm::Vm;

const API_VERSIONS: [&str; 2] = ["2025-06-01", "2026-10-01"];

/// What a request's method and path ask for.
pub(crate) struct Route {
    pub operation: Operation,
    pub pool_id: Option<String>,
    node_id: Option<String>,
    file: String,
}

impl Route {
    pub fn of(request: &Request) -> Option<Self> {
        let owned = request.segments();
        let segments: Vec<&str> = owned.iter().map(String::as_str).collect();
        let operation = match (request.method.as_str(), segments.as_slice()) {
            ("POST", ["pools"]) => Operation::CreatePool,
            ("GET", ["pools"]) => Operation::ListPools,
            ("GET" | "HEAD", ["pools", _]) => Operation::GetPool,
            ("PATCH", ["pools", _]) => Operation::PatchPool,
            ("DELETE", ["pools", _]) => Operation::DeletePool,
            ("POST", ["pools", _, "updateproperties"]) => Operation::ReplacePoolProperties,
            ("POST", ["pools", _, "disableautoscale"]) => Operation::DisableAutoScale,
            ("POST", ["pools", _, "resize"]) => Operation::Resize,
            ("POST", ["pools", _, "stopresize"]) => Operation::StopResize,
            ("POST", ["pools", _, "removenodes"]) => Operation::RemoveNodes,
            ("GET", ["pools", _, "nodes"]) => Operation::ListNodes,
            ("GET", ["pools", _, "nodes", _]) => Operation::GetNode,
            ("POST", ["pools", _, "nodes", _, "reboot"]) => Operation::RebootNode,
            ("GET", ["pools", _, "nodes", _, "files"]) => Operation::ListFiles,
            ("GET" | "HEAD", ["pools", _, "nodes", _, "files", ..]) => Operation::GetFile,
            ("GET", ["nodecounts"]) => Operation::NodeCounts,
            ("GET", ["supportedimages"]) => Operation::SupportedImages,
            _ => return None,
        };
        let file = segments.get(5..).unwrap_or_default().join("/");
        Some(Self { operation, pool_id: owned.get(1).cloned(), node_id: owned.get(3).cloned(), file })
    }
}

/// An authenticated request for a known route.
struct Call<'a> {
    request: &'a Request,
    route: Route,
    account: AccountKey,
    world: &'a mut World,
    services: &'a Services,
}

type Reply = Result<Response, ApiError>;

/// Returns the response, and the injected failure that the connection still has to act out.
pub(crate) fn answer(
    request: &Request,
    account: AccountKey,
    world: &mut World,
    services: &Services,
) -> (Response, Option<Failure>) {
    let mut failure = None;
    let reply = admit(request, account, world, services).and_then(|route| {
        failure = world.next_failure(account, route.operation);
        let carried_out = failure.is_none_or(|failure| world.takes_effect(failure));
        let mut call = Call { request, route, account, world, services };
        let reply = if carried_out { call.dispatch() } else { Ok(Response::empty(500)) };
        failure.and_then(Failure::error).map_or(reply, Err)
    });
    let request_id = format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48));
    let mut response = reply.unwrap_or_else(|error| refusal(&error, request, &request_id, world));
    if matches!(response.status, 429 | 503) && !world.switches.no_retry_after {
        response = response.with_header("Retry-After", services.retry_after.as_secs().to_string());
    }
    if let (Some("true"), Some(id)) =
        (request.header("return-client-request-id"), request.header("client-request-id"))
    {
        response = response.with_header("client-request-id", id);
    }
    (response.with_header("request-id", request_id).with_header("DataServiceVersion", "3.0"), failure)
}

fn admit(
    request: &Request,
    account: AccountKey,
    world: &World,
    services: &Services,
) -> Result<Route, ApiError> {
    let framed = request.header("content-length").or(request.header("transfer-encoding")).is_some();
    if request.method == "POST" && !framed {
        return Err(ApiError::new(
            411,
            "MissingContentLengthHeader",
            "The Content-Length header was not specified.",
        ));
    }
    let route = Route::of(request).ok_or_else(|| {
        ApiError::new(400, "InvalidUri", "The requested URI does not represent any resource.")
    })?;
    match request.parameter("api-version") {
        Some(version) if API_VERSIONS.contains(&version) => {}
        Some(version) => return Err(invalid_parameter("api-version", version)),
        None => {
            let message = "A query parameter that is mandatory for this request is not specified.";
            let error = ApiError::new(400, "MissingRequiredQueryParameter", message);
            return Err(error.with("QueryParameterName", "api-version"));
        }
    }
    auth::check(request, world.account(account), world.now(), services)?;
    Ok(route)
}

fn invalid_parameter(name: &str, value: &str) -> ApiError {
    let message = "Value for one of the query parameters specified in the request URI is invalid.";
    let error = ApiError::new(400, "InvalidQueryParameterValue", message);
    error.with("QueryParameterName", name).with("QueryParameterValue", value)
}

fn refusal(error: &ApiError, request: &Request, request_id: &str, world: &World) -> Response {
    let text = format!("{}\nRequestId:{request_id}\nTime:{}", error.message, odata::iso_time(world.now()));
    let mut body = json!({"code": error.code, "message": {"lang": "en-US", "value": text}});
    if !error.values.is_empty() {
        body["values"] =
            error.values.iter().map(|(key, value)| json!({"key": key, "value": value})).collect();
    }
    document(error.status, request, "Microsoft.Azure.Batch.Protocol.Entities.Container.errors/@Element", body)
}

fn document(status: u16, request: &Request, kind: &str, mut body: Value) -> Response {
    body["odata.metadata"] = format!("{}/$metadata#{kind}", request.origin).into();
    Response::bytes(status, "application/json;odata=minimalmetadata", body.to_string())
}

impl Call<'_> {
    fn dispatch(&mut self) -> Reply {
        match self.route.operation {
            Operation::CreatePool => self.create_pool(),
            Operation::ListPools => self.list_pools(),
            Operation::GetPool => self.get_pool(),
            Operation::PatchPool => self.patch_pool(),
            Operation::ReplacePoolProperties => self.replace_pool_properties(),
            Operation::DeletePool => self.delete_pool(),
            Operation::DisableAutoScale => self.disable_auto_scale(),
            Operation::Resize => self.resize(),
            Operation::StopResize => self.stop_resize(),
            Operation::RemoveNodes => self.remove_nodes(),
            Operation::ListNodes => self.list_nodes(),
            Operation::GetNode => self.get_node(),
            Operation::RebootNode => self.reboot_node(),
            Operation::ListFiles => self.list_files(),
            Operation::GetFile => self.get_file(),
            Operation::NodeCounts => self.node_counts(),
            Operation::SupportedImages => self.supported_images(),
        }
    }

    fn pool(&self) -> Result<PoolKey, ApiError> {
        let id = self.route.pool_id.as_deref().unwrap_or_default();
        self.world.find_pool(self.account, id).ok_or_else(ApiError::pool_not_found)
    }

    fn node(&self) -> Result<&Vm, ApiError> {
        let id = self.route.node_id.as_deref().unwrap_or_default();
        self.world.find_vm(self.pool()?, id).ok_or_else(ApiError::node_not_found)
    }

    /// Whether the request's conditional headers hold for the pool.
    fn conditions_hold(&self, pool: PoolKey) -> bool {
        let pool = self.world.pool(pool);
        let matches =
            |name| self.request.header(name).map(|tag| tag == "*" || tag.trim_matches('"') == pool.etag());
        let modified_since = |name| {
            let since = odata::parse_http_date(self.request.header(name)?)?;
            Some(pool.modified.as_secs() > since.as_secs())
        };
        matches("if-match") != Some(false)
            && matches("if-none-match") != Some(true)
            && modified_since("if-modified-since") != Some(false)
            && modified_since("if-unmodified-since") != Some(true)
    }

    fn with_version(&self, response: Response, pool: PoolKey) -> Response {
        let pool = self.world.pool(pool);
        response
            .with_header("ETag", pool.etag())
            .with_header("Last-Modified", odata::http_date(pool.modified))
    }
}
