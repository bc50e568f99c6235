//! Reading and writing Key Vault secrets.

use serde_json::json;

use crate::arm::replies::error;
use crate::server::http::{Request, Response};
use crate::services::{Denial, Services};

pub(crate) fn answer(request: &Request, services: &mut Services) -> Option<Response> {
    let name = request
        .path
        .strip_prefix("/secrets/")
        .filter(|_| ["GET", "PUT"].contains(&request.method.as_str()))?
        .split('/')
        .next()?;
    let access = services.authorize(request, &services.audiences.vault);
    if request.method == "PUT" && access.is_ok() {
        let Some(value) = request.json()["value"].as_str().map(str::to_owned) else {
            return Some(error(400, "BadParameter", "Property value has an invalid value."));
        };
        services.secrets.insert(name.to_owned(), value);
    }
    Some(match (access, services.secrets.get(name)) {
        (Err(Denial::Unauthenticated(why)), _) => error(401, "Unauthorized", why),
        (Err(Denial::NoRole), _) => {
            error(403, "Forbidden", "Caller is not authorized to perform action on resource.")
        }
        _ if request.parameter("api-version").is_none() => {
            error(400, "BadParameter", "api-version must be specified")
        }
        (Ok(()), None) => {
            error(404, "SecretNotFound", &format!("A secret named {name} was not found in this vault."))
        }
        (Ok(()), Some(value)) => {
            let id = format!("{}/secrets/{name}/{:032x}", request.origin, 1);
            Response::json(200, &json!({"value": value, "id": id, "attributes": {"enabled": true}}))
        }
    })
}
