//! Puts the law's notices into words.

use std::time::Duration;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::admission::overload::{Brake, Cause, LawNotice, RouteId, ShedGrounds};
use crate::events::EventKind;

pub(super) struct Announcement {
    pub(super) kind: EventKind,
    pub(super) subject: String,
    pub(super) message: String,
    pub(super) figures: Value,
}

/// The route and endpoint at fault.
pub(super) fn at_fault<'a>(
    shed: &'a ShedGrounds,
    routes: &'a HashMap<RouteId, String>,
) -> Option<(&'a str, &'a str)> {
    let (route, shape) = shed.endpoint.as_ref()?;
    Some((routes.get(route)?, &shape.text))
}

/// A notice about `upstream`, whose `routes` have these names.
pub(super) fn announce(
    notice: &LawNotice,
    upstream: &str,
    routes: &HashMap<RouteId, String>,
) -> Announcement {
    let first = match notice {
        LawNotice::Shedding { first, .. } | LawNotice::Recovered { first, .. } => Some(first),
        LawNotice::CoreOverCapacity(_) | LawNotice::CoreWithinCapacity => None,
    };
    let fault = first.and_then(|first| at_fault(first, routes));
    let capped =
        fault.filter(|_| first.is_some_and(|first| first.cause.signal.brake() == Brake::Cap));
    let traffic = match capped {
        Some((route, endpoint)) => format!("{endpoint} of {route} on {upstream}"),
        None => format!("auxiliary traffic to {upstream}"),
    };
    let (kind, message, mut figures) = match *notice {
        LawNotice::Shedding { ref first, shadow } => {
            let verb = if shadow {
                "Shadow mode would shed"
            } else {
                "Shedding"
            };
            let (cause, limit) = (first.cause, first.limit);
            let holding = match fault {
                _ if capped.is_some() => format!(" It is held to {limit:.0} calls in flight."),
                Some((route, endpoint)) => format!(
                    " The limit holds it to {limit:.0} calls in flight, and {endpoint} of {route} asks for the most."
                ),
                None if cause.signal.brake() == Brake::Limit => {
                    format!(" The limit holds it to {limit:.0} calls in flight.")
                }
                None => String::new(),
            };
            let mut figures = figures_of(cause);
            (figures["limit"], figures["shadow"]) = (json!(limit), json!(shadow));
            (
                EventKind::Shedding,
                format!("{verb} {traffic}: {cause}.{holding}"),
                figures,
            )
        }
        LawNotice::Recovered {
            shed,
            lasted,
            shadow,
            ..
        } => {
            let verb = if shadow {
                "Shadow mode would have stopped"
            } else {
                "Stopped"
            };
            let time = humantime::format_duration(Duration::from_secs_f64(lasted.ceil().max(1.0)));
            let figures =
                json!({ "state": "stopped", "shed": shed, "seconds": lasted, "shadow": shadow });
            (
                EventKind::Shedding,
                format!("{verb} shedding {traffic}, after {shed} in {time}."),
                figures,
            )
        }
        LawNotice::CoreOverCapacity(cause) => {
            let message = format!(
                "Core traffic alone exceeds the capacity of {upstream}: {cause}. \
                 The service needs more capacity, unless what it calls is hanging. Core is still \
                 forwarded at once, except on routes with `over_capacity: queue`."
            );
            (EventKind::CoreOverCapacity, message, figures_of(cause))
        }
        LawNotice::CoreWithinCapacity => {
            let message = format!("Core traffic no longer exceeds the capacity of {upstream}.");
            (
                EventKind::CoreOverCapacity,
                message,
                json!({ "state": "stopped" }),
            )
        }
    };
    figures["upstream"] = json!(upstream);
    if let Some((route, endpoint)) = fault {
        (figures["route"], figures["endpoint"]) = (json!(route), json!(endpoint));
    }
    Announcement {
        kind,
        subject: capped.map_or(upstream, |(route, _)| route).to_owned(),
        message,
        figures,
    }
}

fn figures_of(cause: Cause) -> Value {
    json!({
        "state": "started",
        "signal": cause.signal,
        "value": cause.value,
        "baseline": cause.baseline,
    })
}
