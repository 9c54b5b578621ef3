//! Switches and levels.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;

use super::AdminState;
use super::api::{Access, Affected, Change, Changed, SwitchPosition};
use super::listener::AdminPeer;
use super::problem::{ApiError, Body};
use crate::events::timestamp;
use crate::gateway::{Gateway, ReplicaScope, RouteStatus, Status};
use crate::policy::{NO_LEVEL, Policy, Time, unknown};
use crate::state::{Receipt, Rejected, Signature, Wish};

const MAX_BY: usize = 100;
const MAX_REASON: usize = 300;

type ChangeResult = Result<(StatusCode, Json<Changed>), ApiError>;

pub(super) async fn switch(
    State(admin): State<AdminState>,
    Extension(access): Extension<Access>,
    Extension(caller): Extension<AdminPeer>,
    Body(change): Body<Change>,
) -> ChangeResult {
    let Some(position) = change.state else {
        return Err(ApiError::bad("add `state`: \"off\" or \"on\""));
    };
    if change.at.is_some() || change.cancel {
        return Err(ApiError::bad("only a level can be scheduled"));
    }
    let wish = Wish::Switch {
        name: change.name.clone(),
        off: position == SwitchPosition::Off,
    };
    carry_out(&admin, access, caller, &change, &wish).await
}

pub(super) async fn level(
    State(admin): State<AdminState>,
    Extension(access): Extension<Access>,
    Extension(caller): Extension<AdminPeer>,
    Body(change): Body<Change>,
) -> ChangeResult {
    if change.state.is_some() {
        return Err(ApiError::bad(
            "a level has no `state`; the level `none` ends the plan",
        ));
    }
    let name = change.name.clone();
    let wish = match (change.at, change.cancel) {
        (None, false) => Wish::Level(name),
        (None, true) if change.lasts.is_none() => Wish::Cancel(name),
        (_, true) => return Err(ApiError::bad("`cancel` takes neither `at` nor `for`")),
        (Some(at), false) if at > timestamp() => Wish::Schedule(name, at),
        (Some(at), false) => return Err(ApiError::bad(format!("{at:.0} has passed"))),
    };
    carry_out(&admin, access, caller, &change, &wish).await
}

async fn carry_out(
    admin: &AdminState,
    access: Access,
    caller: AdminPeer,
    change: &Change,
    wish: &Wish,
) -> ChangeResult {
    let (state, signature) = (&admin.gateway.state, sign(change, caller)?);
    let outcome = async {
        if change.dry_run {
            return (state.preview(wish, signature)).map(|effect| (effect, Receipt::default()));
        }
        state.order(wish, signature, change.replaces).await
    };
    if !change.dry_run {
        access.may_change()?;
    }
    // The order does not wait for the figures, which are of the last seconds either way.
    let (outcome, views) = tokio::join!(outcome, admin.gateway.views(&ReplicaScope::All));
    let (effect, receipt) = outcome.map_err(|why| rejection(why, wish, &admin.gateway.policy()))?;
    let describe = move |gateway: &Arc<Gateway>| {
        affected(
            effect.routes,
            &gateway
                .status_of(&ReplicaScope::All, &views)
                .unwrap_or_default(),
        )
    };
    let routes = admin.in_turn(&admin.status_turn, describe).await?;
    let changed = Changed {
        dry_run: change.dry_run,
        summary: effect.summary,
        replaces: effect.replaces,
        notes: [effect.notes, receipt.notes].concat(),
        routes,
        replicas: receipt.replicas,
        failures: receipt.failures,
    };
    let status = if changed.failures.is_empty() {
        StatusCode::OK
    } else {
        StatusCode::ACCEPTED
    };
    Ok((status, Json(changed)))
}

fn sign(change: &Change, caller: AdminPeer) -> Result<Signature, ApiError> {
    let at = timestamp();
    let until = |text: &str| match text.parse::<Time>() {
        Ok(Time(time)) if time.is_zero() => Err(ApiError::bad("`for` must be above 0")),
        Ok(Time(time)) => change
            .at
            .unwrap_or(at)
            .checked_add(time)
            .map_err(ApiError::bad),
        Err(why) => Err(ApiError::bad(format!("`for`: {why}"))),
    };
    Ok(Signature {
        by: author(change.by.as_deref(), caller)?,
        at,
        reason: one_line("reason", change.reason.as_deref(), MAX_REASON)?,
        until: change.lasts.as_deref().map(until).transpose()?,
    })
}

/// Whoever the caller says that they are, or else their address.
pub(super) fn author(by: Option<&str>, caller: AdminPeer) -> Result<String, ApiError> {
    Ok(one_line("by", by, MAX_BY)?.unwrap_or_else(|| caller.0.ip().to_string()))
}

fn one_line(key: &str, text: Option<&str>, most: usize) -> Result<Option<String>, ApiError> {
    let words: Vec<_> = text.unwrap_or_default().split_whitespace().collect();
    let line = words.join(" ");
    if line.chars().count() > most || line.contains(char::is_control) {
        let rule = format!("`{key}` has at most {most} characters, and no control characters");
        return Err(ApiError::bad(rule));
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}

fn rejection(why: Rejected, wish: &Wish, policy: &Policy) -> ApiError {
    if let Rejected::Conflict(why) = why {
        return ApiError::new(StatusCode::CONFLICT, why);
    }
    let (status, why) = match wish {
        Wish::Switch { name, .. } if policy.routes.contains_key(name) => {
            (StatusCode::CONFLICT, policy.why_no_switch(name))
        }
        Wish::Switch { name, .. } => (StatusCode::NOT_FOUND, policy.why_no_switch(name)),
        _ if policy.levels.is_empty() => {
            (StatusCode::NOT_FOUND, "the policy has no `levels`".into())
        }
        Wish::Level(name) | Wish::Schedule(name, _) | Wish::Cancel(name) => {
            let known = policy.levels.iter().map(|level| &*level.name);
            (
                StatusCode::NOT_FOUND,
                unknown("level", name, known.chain([NO_LEVEL])),
            )
        }
    };
    ApiError::new(status, why)
}

/// The routes that were `turned` off or on, those that are the most work first.
fn affected(turned: Vec<(String, bool)>, status: &Status) -> Vec<Affected> {
    let turned: BTreeMap<_, _> = turned.into_iter().collect();
    // What is being refused is no work, but a route that comes back on brings all its requests.
    let work = |route: &RouteStatus| {
        let RouteStatus { name, traffic, .. } = route;
        let learned = status
            .overload
            .routes
            .get(name)
            .and_then(|it| it.work_seconds);
        let each = learned
            .or(traffic.p50_ms.map(|ms| ms / 1000.0))
            .unwrap_or(0.0);
        let returns = turned.get(name) == Some(&false);
        each * if returns {
            traffic.rate
        } else {
            traffic.recent.admitted
        }
    };
    let mut upstreams = BTreeMap::<&str, f64>::new();
    for route in &status.routes {
        *upstreams.entry(&route.upstream).or_default() += work(route);
    }
    let total: f64 = upstreams.values().sum();
    let describe = |route: &RouteStatus| {
        let share_of = |all: f64| if all > 0.0 { work(route) / all } else { 0.0 };
        Some(Affected {
            off: *turned.get(&route.name)?,
            name: route.name.clone(),
            upstream: route.upstream.clone(),
            rate: route.traffic.rate,
            share: share_of(total),
            upstream_share: share_of(upstreams[&*route.upstream]),
            fallbacks: route.fallbacks.clone(),
        })
    };
    let mut affected: Vec<_> = status.routes.iter().filter_map(describe).collect();
    affected.sort_by(|a, b| b.share.total_cmp(&a.share));
    affected
}
