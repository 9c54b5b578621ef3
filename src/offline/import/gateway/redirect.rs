//! `RedirectTo`, which answers in the upstream's place.

use super::invocation::Invocation;
use crate::offline::import::draft::{DraftRoute, Redirect};
use crate::offline::import::spring;
use crate::policy::Value;

/// Makes it a route with `respond`. False if the filter names no fixed address, or one that could
/// hold a secret.
pub(super) fn convert(call: &Invocation, route: &mut DraftRoute) -> bool {
    let status = call.arg("status", 0).and_then(spring::status);
    let is_plain =
        |url: &&str| !url.contains(['{', '@', '?', '#', ';']) && url.parse::<Value>().is_ok();
    let (Some(status @ 300..400), Some(location)) = (status, call.arg("url", 1).filter(is_plain))
    else {
        return false;
    };
    if route.redirect.is_some() {
        (route.notes).ignored("a second RedirectTo: the first one answers");
        return true;
    }
    let note = format!("RedirectTo -> respond with {status}, to {location}");
    if call.has_value("true") {
        (route.notes).approximated(format!("{note}, without the request's query"));
    } else {
        route.notes.exact(note);
    }
    route.redirect = Some(Redirect {
        status,
        location: location.to_owned(),
    });
    true
}
