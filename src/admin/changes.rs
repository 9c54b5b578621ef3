//! Switches and levels.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;

use super::Desk;
use super::api::{Access, Affected, Change, Changed, Position};
use super::listener::Caller;
use super::problem::{Body, Problem};
use crate::events::timestamp;
use crate::gateway::RouteStatus;
use crate::policy::{NO_LEVEL, Policy, Time, unknown};
use crate::state::{Receipt, Rejected, Signature, Wish};

const MAX_BY: usize = 100;
const MAX_REASON: usize = 300;

type Answer = Result<(StatusCode, Json<Changed>), Problem>;

pub(super) async fn switch(
    State(desk): State<Desk>,
    Extension(access): Extension<Access>,
    Extension(caller): Extension<Caller>,
    Body(change): Body<Change>,
) -> Answer {
    let Some(position) = change.state else {
        return Err(Problem::bad("add `state`: \"off\" or \"on\""));
    };
    let wish = Wish::Switch {
        name: change.name.clone(),
        off: position == Position::Off,
    };
    carry_out(&desk, access, caller, &change, &wish).await
}

pub(super) async fn level(
    State(desk): State<Desk>,
    Extension(access): Extension<Access>,
    Extension(caller): Extension<Caller>,
    Body(change): Body<Change>,
) -> Answer {
    if change.state.is_some() {
        return Err(Problem::bad(
            "a level has no `state`; the level `none` ends the plan",
        ));
    }
    let wish = Wish::Level(change.name.clone());
    carry_out(&desk, access, caller, &change, &wish).await
}

async fn carry_out(
    desk: &Desk,
    access: Access,
    caller: Caller,
    change: &Change,
    wish: &Wish,
) -> Answer {
    let (state, signature) = (&desk.gateway.state, sign(change, caller)?);
    let outcome = if change.dry_run {
        (state.preview(wish, signature)).map(|effect| (effect, Receipt::default()))
    } else {
        access.may_change()?;
        state.order(wish, signature).await
    };
    let (effect, receipt) = outcome.map_err(|Rejected| rejection(wish, &desk.gateway.policy()))?;
    let turned = effect.routes;
    let routes = desk.in_turn(&desk.status_turn, |it| affected(turned, it.status().routes));
    let routes = routes.await?;
    let changed = Changed {
        dry_run: change.dry_run,
        summary: effect.summary,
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

fn sign(change: &Change, caller: Caller) -> Result<Signature, Problem> {
    let at = timestamp();
    let until = |text: &str| match text.parse::<Time>() {
        Ok(Time(time)) if time.is_zero() => Err(Problem::bad("`for` must be above 0")),
        Ok(Time(time)) => at.checked_add(time).map_err(Problem::bad),
        Err(why) => Err(Problem::bad(format!("`for`: {why}"))),
    };
    Ok(Signature {
        by: author(change.by.as_deref(), caller)?,
        at,
        reason: one_line("reason", change.reason.as_deref(), MAX_REASON)?,
        until: change.lasts.as_deref().map(until).transpose()?,
    })
}

/// Whoever the caller says that they are, or else their address.
pub(super) fn author(by: Option<&str>, caller: Caller) -> Result<String, Problem> {
    Ok(one_line("by", by, MAX_BY)?.unwrap_or_else(|| caller.0.ip().to_string()))
}

fn one_line(key: &str, text: Option<&str>, most: usize) -> Result<Option<String>, Problem> {
    let words: Vec<_> = text.unwrap_or_default().split_whitespace().collect();
    let line = words.join(" ");
    if line.chars().count() > most || line.contains(char::is_control) {
        let rule = format!("`{key}` has at most {most} characters, and no control characters");
        return Err(Problem::bad(rule));
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}

fn rejection(wish: &Wish, policy: &Policy) -> Problem {
    let (status, why) = match wish {
        Wish::Switch { name, .. } if policy.routes.contains_key(name) => {
            (StatusCode::CONFLICT, policy.why_no_switch(name))
        }
        Wish::Switch { name, .. } => (StatusCode::NOT_FOUND, policy.why_no_switch(name)),
        Wish::Level(_) if policy.levels.is_empty() => {
            (StatusCode::NOT_FOUND, "the policy has no `levels`".into())
        }
        Wish::Level(name) => {
            let known = policy.levels.iter().map(|level| &*level.name);
            (
                StatusCode::NOT_FOUND,
                unknown("level", name, known.chain([NO_LEVEL])),
            )
        }
    };
    Problem::new(status, why)
}

/// The routes that were `turned` off or on, the busiest first.
fn affected(turned: Vec<(String, bool)>, routes: Vec<RouteStatus>) -> Vec<Affected> {
    let turned: BTreeMap<_, _> = turned.into_iter().collect();
    let total: f64 = routes.iter().map(|route| route.traffic.rate).sum();
    let describe = |route: RouteStatus| {
        let rate = route.traffic.rate;
        Some(Affected {
            off: *turned.get(&route.name)?,
            name: route.name,
            rate,
            share: if total > 0.0 { rate / total } else { 0.0 },
            fallbacks: route.fallbacks,
        })
    };
    let mut affected: Vec<_> = routes.into_iter().filter_map(describe).collect();
    affected.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    affected
}
