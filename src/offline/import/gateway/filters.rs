//! A gateway route's filters. The arguments of those that are not imported are never printed.

use super::invocation::Invocation;
use super::{headers, paths, redirect};
use crate::offline::import::draft::DraftRoute;
use crate::offline::import::resilience4j::Library;
use crate::offline::import::spring;
use crate::offline::import::write::statuses_text;

const BREAKER_KEYS: [&str; 5] = ["name", "id", "fallbackUri", "fallbackPath", "statusCodes"];
/// Parts of the names of filters that answer in the upstream's place.
const ANSWERING: [&str; 2] = ["SetStatus", "Redirect"];
/// Parts of the names of filters that check who is calling.
const AUTHENTICATING: [&str; 6] = ["Auth", "Jwt", "JWT", "Token", "ApiKey", "Login"];
/// Spring's filters that serve only the old gateway's own workings.
const HARMLESS: [&str; 3] = ["SaveSession", "CacheRequestBody", "LocalResponseCache"];

/// What the filters ask for beyond the route itself.
#[derive(Default)]
pub(super) struct Wishes<'a> {
    pub(super) preserve_host: bool,
    pub(super) authenticates: bool,
    /// Fallback addresses, the innermost breaker's first.
    pub(super) fallbacks: Vec<&'a str>,
}

/// `rest` is the name that the route's path gives to its `**`.
pub(super) fn convert<'a>(
    filters: Vec<Invocation<'a>>,
    rest: Option<&str>,
    (library, timed): (&Library, bool),
    route: &mut DraftRoute,
) -> anyhow::Result<Wishes<'a>> {
    let mut wishes = Wishes::default();
    for mut call in filters {
        let label = call.label().to_owned();
        match call.name.to_lowercase().as_str() {
            "circuitbreaker" => {
                breaker(&mut call, (library, timed), route)?;
                let fallback = call.arg("fallbackUri", 1).or(call.arg("fallbackPath", 1));
                wishes.fallbacks.splice(..0, fallback);
            }
            "stripprefix" | "prefixpath" | "setpath" | "rewritepath" => {
                path_filter(&call, rest, route);
            }
            "addrequestheader"
            | "setrequestheader"
            | "removerequestheader"
            | "addresponseheader"
            | "setresponseheader"
            | "removeresponseheader" => headers::convert(&call, route),
            "preservehostheader" => {
                wishes.preserve_host = true;
                route
                    .notes
                    .exact("PreserveHostHeader -> the upstream gets the client's Host");
            }
            "retry" => {
                let unsafe_method = call
                    .values()
                    .any(|value| ["POST", "PATCH"].contains(&value));
                let methods = if unsafe_method {
                    "; the original retries POST or PATCH, which can apply a write twice"
                } else {
                    ""
                };
                route.notes.dropped(format!(
                    "filter Retry: a request that may have been processed is sent again only if it is idempotent{methods}"
                ));
            }
            "requestratelimiter" => rate_limiter(&call, route),
            "redirectto" if redirect::convert(&call, route) => {}
            _ => {
                wishes.authenticates |= names_any(&label, &AUTHENTICATING);
                unknown(&label, route);
            }
        }
    }
    Ok(wishes)
}

fn names_any(label: &str, words: &[&str]) -> bool {
    words.iter().any(|word| label.contains(word))
}

fn unknown(label: &str, route: &mut DraftRoute) {
    (route.notes).dropped(format!("filter {label}: corelane has no such filter"));
    let changes_path = label.contains("Path");
    if changes_path {
        lost_path(label, route);
    }
    if names_any(label, &AUTHENTICATING) || names_any(label, &ANSWERING) {
        route.notes.todo(format!(
            "{label} may have kept requests from the upstream, and corelane forwards them all; see that the upstream guards itself"
        ));
    } else if !changes_path && !HARMLESS.contains(&label) {
        route.notes.todo(format!(
            "the filter {label} no longer runs; if it checked or changed anything, do that in front of corelane or in the upstream"
        ));
    }
}

fn path_filter(call: &Invocation, rest: Option<&str>, route: &mut DraftRoute) {
    let label = call.label();
    if let Some(block) = call.block {
        let keys = [
            "parts",
            "prefix",
            "template",
            "regexp",
            "replacement",
            "_genkey_0",
            "_genkey_1",
        ];
        route.notes.audit(&format!("{label}."), block, &keys, &[]);
    }
    if let Some(step) = paths::step(call, rest) {
        route.steps.push(step);
    } else {
        route.notes.dropped(format!(
            "filter {label}: only a fixed path or a plain prefix can be imported"
        ));
        lost_path(label, route);
    }
}

fn lost_path(label: &str, route: &mut DraftRoute) {
    route.notes.todo(format!(
        "{label} changed the path that the upstream gets; write it as `rewrite`"
    ));
}

fn breaker(
    call: &mut Invocation,
    (library, timed): (&Library, bool),
    route: &mut DraftRoute,
) -> anyhow::Result<()> {
    if call.name_arguments(&BREAKER_KEYS) {
        route.notes.approximated("CircuitBreaker=key=value is read as its author meant it; the original's short form has no named arguments");
    }
    if let Some(block) = call.block {
        let known = [&BREAKER_KEYS[..], &["_genkey_0", "_genkey_1"]].concat();
        route
            .notes
            .audit("CircuitBreaker.", block, &known, &["resumeWithoutError"]);
    }
    let name = call.arg("name", 0).or(call.arg("id", 0));
    let name = name.map_or_else(|| route.name.clone(), str::to_owned);
    route.comes_from(&format!("the breaker `{name}`"));
    route
        .notes
        .exact(format!("filter CircuitBreaker -> the breaker `{name}`"));
    library.guard(&name, timed, route)?;
    route.aliases.push(name);

    let mut statuses = route.statuses.take().unwrap_or_default();
    for text in call.list("statusCodes", 2) {
        match spring::status(text) {
            Some(status) => statuses.push(status),
            None => route
                .notes
                .dropped(format!("statusCodes {text}: not a status from 200 to 599")),
        }
    }
    statuses.sort_unstable();
    statuses.dedup();
    if statuses.is_empty() {
        route.notes.exact("no statusCodes -> failure: { statuses: [] }; only timeouts and failed connections count");
        route.notes.todo("as in the original, an upstream's 5xx neither counts as a failure nor starts the fallback; remove `failure` to make it");
    } else {
        route.notes.exact(format!(
            "statusCodes -> failure: {{ statuses: {} }}",
            statuses_text(&statuses)
        ));
    }
    route.statuses = Some(statuses);
    Ok(())
}

/// Its key comes from Java code. One limit for the whole route would be far stricter.
fn rate_limiter(call: &Invocation, route: &mut DraftRoute) {
    let number = |key: &str| {
        let text = call.block?.child("redis-rate-limiter")?.text(key)?;
        text.parse::<u32>().ok()
    };
    let tokens = number("requestedTokens").unwrap_or(1).max(1);
    let period = if tokens == 1 {
        "s".into()
    } else {
        format!("{tokens}s")
    };
    let hint = number("replenishRate").map(|rate| {
        let burst = (number("burstCapacity").unwrap_or(rate) / tokens).max(1);
        format!("; for each client address it would be `rate_limit: {{ rate: {rate}/{period}, burst: {burst}, per: client_ip }}`")
    });
    route.notes.dropped(format!(
        "filter RequestRateLimiter: Java code decides who gets a limit of their own{}",
        hint.unwrap_or_default()
    ));
}
