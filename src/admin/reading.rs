//! The paths that only look.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;

use super::Desk;
use super::problem::Problem;
use crate::events::{self, Kind, timestamp};
use crate::policy::Time;

const DEFAULT_EVENTS: usize = 1000;

pub(super) async fn ready(State(desk): State<Desk>) -> (StatusCode, &'static str) {
    if desk.gateway.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

pub(super) async fn status(State(desk): State<Desk>) -> Result<Response, Problem> {
    (desk.in_turn(&desk.status_turn, |it| Json(it.status()).into_response())).await
}

pub(super) async fn history(State(desk): State<Desk>) -> Result<Response, Problem> {
    (desk.in_turn(&desk.status_turn, |it| {
        Json(it.telemetry.history()).into_response()
    }))
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EventFilter {
    after: Option<u64>,
    since: Option<String>,
    kind: Option<Kind>,
    subject: Option<String>,
    limit: Option<usize>,
}

pub(super) async fn events(
    State(desk): State<Desk>,
    filter: Result<Query<EventFilter>, QueryRejection>,
) -> Result<Response, Problem> {
    let Query(filter) = filter?;
    let query = events::Query {
        after: filter.after,
        since: filter
            .since
            .map(|text| since(&text, timestamp()))
            .transpose()?,
        kind: filter.kind,
        subject: filter.subject,
        limit: Some(filter.limit.unwrap_or(DEFAULT_EVENTS)),
    };
    desk.in_turn(&desk.status_turn, move |gateway| {
        Json(gateway.state.events().page(&query)).into_response()
    })
    .await
}

/// A moment, given as itself or by how long ago it was.
fn since(text: &str, now: Timestamp) -> Result<Timestamp, Problem> {
    let ago = || now.checked_sub(text.parse::<Time>().ok()?.0).ok();
    text.parse().ok().or_else(ago).ok_or_else(|| {
        Problem::bad(format!(
            "`since` is a duration such as 10m, or a time such as 2026-11-11T09:30:00+08:00, not `{text}`"
        ))
    })
}
