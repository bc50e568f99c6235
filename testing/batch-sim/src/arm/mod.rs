//! Azure Resource Manager. Each file below answers the routes of one subject.

mod accounts;
mod deployment_state;
mod deployments;
mod expression;
mod ids;
mod pools;
mod problem;
pub mod replies;
mod resources;
mod skus;
pub mod store;
mod versions;

use crate::server::http::{Request, Response};
use crate::services::{Denial, Services};
use crate::world::World;
use replies::error;

pub(crate) fn answer(request: &Request, world: &mut World, services: &mut Services) -> Option<Response> {
    // ARM ignores letter case in paths.
    let segments: Vec<String> =
        request.segments().iter().map(|segment| segment.to_ascii_lowercase()).collect();
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let ["subscriptions", subscription, route @ ..] = segments.as_slice() else { return None };
    let response = refusal(request, subscription, world, services)
        .or_else(|| accounts::answer(request, route, world))
        .or_else(|| skus::answer(request, route, world, services))
        .or_else(|| deployments::answer(request, route, world, services))
        .or_else(|| resources::answer(request, route, world, services));
    Some(response.unwrap_or_else(|| error(404, "ResourceNotFound", "The resource was not found.")))
}

fn refusal(request: &Request, subscription: &str, world: &World, services: &Services) -> Option<Response> {
    match services.authorize(request, &services.audiences.arm) {
        Err(Denial::Unauthenticated(why)) => Some(error(401, "InvalidAuthenticationToken", why)),
        Err(Denial::NoRole) => Some(error(
            403,
            "AuthorizationFailed",
            "The client does not have authorization to perform this action.",
        )),
        Ok(()) if request.parameter("api-version").is_none() => {
            Some(error(400, "MissingApiVersionParameter", "The api-version query parameter is required."))
        }
        Ok(())
            if !world
                .accounts()
                .any(|(_, account)| account.subscription.eq_ignore_ascii_case(subscription)) =>
        {
            Some(error(
                404,
                "SubscriptionNotFound",
                &format!("The subscription '{subscription}' could not be found."),
            ))
        }
        Ok(()) => versions::check(&request.path, request.parameter("api-version")?)
            .err()
            .map(|message| error(400, "NoRegisteredProviderFound", &message)),
    }
}
