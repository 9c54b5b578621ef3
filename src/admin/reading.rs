//! The paths that only look.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;

use super::AdminState;
use super::problem::ApiError;
use crate::events::{self, EventKind, timestamp};
use crate::gateway::{Gateway, ReplicaScope};
use crate::policy::{Time, unknown};

const DEFAULT_EVENTS: usize = 1000;

pub(super) async fn ready(State(admin): State<AdminState>) -> (StatusCode, &'static str) {
    if admin.gateway.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

#[derive(Deserialize)]
pub(super) struct ReplicaQuery {
    #[serde(default)]
    replica: ReplicaScope,
}

pub(super) async fn status(
    State(admin): State<AdminState>,
    whose: Result<Query<ReplicaQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let scope = whose?.0.replica;
    let views = admin.gateway.views(&scope).await;
    let status = admin.in_turn(&admin.status_turn, move |gateway| {
        match (gateway.status_of(&scope, &views), &scope) {
            (Some(status), _) => Ok(Json(status).into_response()),
            (None, ReplicaScope::Replica(name)) if views.is_empty() => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                unknown("replica", name, gateway.state.running_replicas()),
            )),
            (None, _) => Err(ApiError::unavailable("that replica does not answer")),
        }
    });
    status.await?
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PeriodQuery {
    since: Option<String>,
    until: Option<String>,
    #[serde(default)]
    replica: ReplicaScope,
}

impl PeriodQuery {
    /// Its start and end in Unix time, if it has them.
    fn bounds(&self, now: Timestamp) -> Result<[Option<i64>; 2], ApiError> {
        let read = |key, text: &Option<String>| {
            text.as_ref()
                .map(|text| Ok::<_, ApiError>(moment(key, text, now)?.as_second()))
                .transpose()
        };
        let (since, until) = (read("since", &self.since)?, read("until", &self.until)?);
        match since {
            None if until.is_some() => Err(ApiError::bad("`until` needs `since`")),
            Some(since) if since > now.as_second() => {
                Err(ApiError::bad("`since` is in the future"))
            }
            Some(since) if until.is_some_and(|until| until <= since) => {
                Err(ApiError::bad("`until` must be after `since`"))
            }
            _ => Ok([since, until]),
        }
    }
}

pub(super) async fn history(
    State(admin): State<AdminState>,
    span: Result<Query<PeriodQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let (Query(span), now) = (span?, timestamp());
    let ([since, until], scope) = (span.bounds(now)?, span.replica);
    let Some(since) = since else {
        let views = admin.gateway.views(&scope).await;
        let chart = move |it: &Arc<Gateway>| Json(it.seconds_of(&scope, &views)).into_response();
        return admin.in_turn(&admin.status_turn, chart).await;
    };
    let turn = admin.history_turn.clone().acquire_owned().await;
    let until = until.unwrap_or(i64::MAX).min(now.as_second() + 1);
    let chart = admin.gateway.chart(since..until, scope).await;
    admin.holding(turn, |_| Json(chart()).into_response()).await
}

pub(super) async fn report(
    State(admin): State<AdminState>,
    span: Result<Query<PeriodQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let Query(span) = span?;
    let [Some(since), until] = span.bounds(timestamp())? else {
        return Err(ApiError::bad("add `since`, such as 6h"));
    };
    if matches!(span.replica, ReplicaScope::Replica(_)) {
        return Err(ApiError::bad("a report is of all replicas"));
    }
    let turn = admin.history_turn.clone().acquire_owned().await;
    let report = admin.gateway.report(since, until).await;
    admin
        .holding(turn, |gateway| Json(report(gateway)).into_response())
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EventFilter {
    after: Option<u64>,
    since: Option<String>,
    kind: Option<EventKind>,
    subject: Option<String>,
    text: Option<String>,
    #[serde(default)]
    fold: bool,
    limit: Option<usize>,
}

pub(super) async fn events(
    State(admin): State<AdminState>,
    filter: Result<Query<EventFilter>, QueryRejection>,
) -> Result<Response, ApiError> {
    let Query(filter) = filter?;
    if filter.fold && filter.after.is_some() {
        return Err(ApiError::bad(
            "`fold` gives the latest events, and takes no `after`",
        ));
    }
    let limit = filter.limit.unwrap_or(DEFAULT_EVENTS);
    let query = events::Query {
        after: filter.after,
        since: filter
            .since
            .map(|text| moment("since", &text, timestamp()))
            .transpose()?,
        kind: filter.kind,
        subject: filter.subject,
        text: filter.text,
        limit: Some(limit).filter(|_| !filter.fold),
    };
    admin
        .in_turn(&admin.status_turn, move |gateway| {
            let page = gateway.state.events().page(&query);
            Json(if filter.fold {
                page.folded(limit)
            } else {
                page
            })
            .into_response()
        })
        .await
}

/// A moment, given as itself or by how long ago it was.
fn moment(key: &str, text: &str, now: Timestamp) -> Result<Timestamp, ApiError> {
    let ago = || now.checked_sub(text.parse::<Time>().ok()?.0).ok();
    text.parse().ok().or_else(ago).ok_or_else(|| {
        ApiError::bad(format!(
            "`{key}` is a duration such as 10m, or a time such as 2026-11-11T09:30:00+08:00, not `{text}`"
        ))
    })
}
