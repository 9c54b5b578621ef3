//! Puts the law's notices into words.

use std::time::Duration;

use serde_json::{Value, json};

use crate::admission::overload::{Cause, Notice};
use crate::events::{Events, Kind};

/// Emits a notice about `upstream`. `route` names the contained route, if it is about one.
pub(super) fn announce(notice: Notice, upstream: &str, route: Option<&str>, events: &Events) {
    let traffic = match route {
        Some(route) => format!("{route}, whose requests to {upstream} hang"),
        None => format!("auxiliary traffic to {upstream}"),
    };
    let (kind, message, mut figures) = match notice {
        Notice::Shedding {
            cause,
            limit,
            shadow,
            ..
        } => {
            let verb = if shadow {
                "Shadow mode would shed"
            } else {
                "Shedding"
            };
            let mut figures = figures_of(cause, "started");
            (figures["limit"], figures["shadow"]) = (json!(limit), json!(shadow));
            (
                Kind::Shedding,
                format!("{verb} {traffic}: {cause}."),
                figures,
            )
        }
        Notice::Recovered {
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
            let what = route.map_or(traffic, str::to_owned);
            let figures =
                json!({ "state": "stopped", "shed": shed, "seconds": lasted, "shadow": shadow });
            (
                Kind::Shedding,
                format!("{verb} shedding {what}, after {shed} in {time}."),
                figures,
            )
        }
        Notice::CoreOverCapacity(cause) => {
            let message = format!(
                "Core traffic alone exceeds the capacity of {upstream}: {cause}. \
                 All of it is still forwarded; the service needs more capacity."
            );
            (
                Kind::CoreOverCapacity,
                message,
                figures_of(cause, "started"),
            )
        }
        Notice::CoreWithinCapacity => {
            let message = format!("Core traffic no longer exceeds the capacity of {upstream}.");
            (
                Kind::CoreOverCapacity,
                message,
                json!({ "state": "stopped" }),
            )
        }
    };
    figures["upstream"] = json!(upstream);
    events.emit(kind, route.unwrap_or(upstream), message, figures);
}

fn figures_of(cause: Cause, state: &str) -> Value {
    json!({
        "state": state,
        "signal": cause.signal,
        "value": cause.value,
        "baseline": cause.baseline,
    })
}
