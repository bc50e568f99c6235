//! Entra ID's token endpoint, for client secrets and workload identities.

use serde_json::json;

use crate::server::http::{Request, Response};
use crate::services::Services;

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(crate) fn answer(request: &Request, services: &mut Services) -> Option<Response> {
    let (tenant, rest) = request.path.strip_prefix('/')?.split_once('/')?;
    match (request.method.as_str(), rest) {
        ("POST", "oauth2/v2.0/token") => Some(token(request, tenant, services)),
        ("GET", "v2.0/.well-known/openid-configuration") => {
            let base = format!("{}/{tenant}", request.origin);
            let document = json!({
                "token_endpoint": format!("{base}/oauth2/v2.0/token"),
                "authorization_endpoint": format!("{base}/oauth2/v2.0/authorize"),
                "issuer": format!("{base}/v2.0"),
            });
            Some(Response::json(200, &document))
        }
        _ => None,
    }
}

fn token(request: &Request, tenant: &str, services: &mut Services) -> Response {
    let refuse = |status, error: &str, text: &str| {
        Response::json(status, &json!({"error": error, "error_description": text}))
    };
    let is = |field: &str, expected: &str| request.form_field(field).as_deref() == Some(expected);
    if tenant != services.tenant_id {
        return refuse(400, "invalid_request", "AADSTS90002: Tenant not found.");
    }
    if !is("grant_type", "client_credentials") {
        return refuse(400, "unsupported_grant_type", "AADSTS70003: The grant type is not supported.");
    }
    if !is("client_id", &services.client_id) {
        return refuse(
            400,
            "unauthorized_client",
            "AADSTS700016: The application was not found in the directory.",
        );
    }
    if is("client_assertion_type", JWT_BEARER) {
        if !is("client_assertion", &services.federated_token) {
            return refuse(
                401,
                "invalid_client",
                "AADSTS700211: No matching federated identity record found.",
            );
        }
    } else if !is("client_secret", &services.client_secret) {
        return refuse(401, "invalid_client", "AADSTS7000215: Invalid client secret provided.");
    }
    let scope = request.form_field("scope").unwrap_or_default();
    let Some(resource) = scope.strip_suffix("/.default") else {
        return refuse(400, "invalid_scope", "AADSTS1002012: The scope must end in /.default.");
    };
    let token = services.issue_token(resource);
    let lifetime = services.token_lifetime.as_secs();
    Response::json(200, &json!({"token_type": "Bearer", "expires_in": lifetime, "access_token": token}))
}
