//! The deferred queue.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;

use super::AdminState;
use super::api::Access;
use super::changes::author;
use super::listener::AdminPeer;
use super::problem::{ApiError, Body};
use crate::policy::unknown;
use crate::state::{Action, Listing, MAX_PAGE, Reviewed, Selection};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeferredQuery {
    route: Option<String>,
    dead: Option<bool>,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

pub(super) async fn list(
    State(admin): State<AdminState>,
    filter: Result<Query<DeferredQuery>, QueryRejection>,
) -> Result<Json<Listing>, ApiError> {
    let Query(filter) = filter?;
    let (route, limit) = (filter.route.as_deref(), filter.limit.unwrap_or(MAX_PAGE));
    check_route(&admin, route)?;
    let listing = admin
        .gateway
        .state
        .queue()
        .list(route, filter.dead, filter.offset, limit);
    listing.await.map(Json).map_err(ApiError::unavailable)
}

pub(super) async fn retry(
    State(admin): State<AdminState>,
    Extension(access): Extension<Access>,
    Extension(caller): Extension<AdminPeer>,
    Body(selection): Body<Selection>,
) -> Result<Json<Reviewed>, ApiError> {
    review(admin, access, caller, Action::Retry, selection).await
}

pub(super) async fn drop(
    State(admin): State<AdminState>,
    Extension(access): Extension<Access>,
    Extension(caller): Extension<AdminPeer>,
    Body(selection): Body<Selection>,
) -> Result<Json<Reviewed>, ApiError> {
    review(admin, access, caller, Action::Drop, selection).await
}

async fn review(
    admin: AdminState,
    access: Access,
    caller: AdminPeer,
    action: Action,
    selection: Selection,
) -> Result<Json<Reviewed>, ApiError> {
    access.may_change()?;
    if selection.all != selection.ids.is_empty() || (selection.route.is_some() && !selection.all) {
        return Err(ApiError::bad(
            "give either `ids`, or `all` with an optional `route`",
        ));
    }
    check_route(&admin, selection.route.as_deref())?;
    let by = author(selection.by.as_deref(), caller)?;
    // In a task of its own, so that it is finished and recorded even if the caller leaves.
    let review = async move {
        admin
            .gateway
            .state
            .queue()
            .review(action, &selection, &by)
            .await
    };
    let reviewed = tokio::spawn(review).await.map_err(ApiError::unavailable)?;
    reviewed.map(Json).map_err(ApiError::unavailable)
}

/// A misspelt route must not look like an empty queue.
fn check_route(admin: &AdminState, route: Option<&str>) -> Result<(), ApiError> {
    let policy = admin.gateway.policy();
    let Some(route) = route.filter(|route| !policy.routes.contains_key(*route)) else {
        return Ok(());
    };
    let backlogs = admin
        .gateway
        .state
        .report()
        .deferred
        .unwrap_or_default()
        .routes;
    let known: Vec<_> = backlogs.into_iter().map(|it| it.route).collect();
    if known.iter().any(|known| known == route) {
        return Ok(());
    }
    Err(ApiError::new(
        StatusCode::NOT_FOUND,
        unknown("route", route, known),
    ))
}
