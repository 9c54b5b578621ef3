//! Resilience4j counts exceptions, and a gateway sees statuses. The HTTP clients' well-known
//! exceptions say which statuses were meant.

use std::collections::BTreeSet;
use std::ops::Range;

use super::layers::Layers;
use crate::offline::import::report::ReportLines;
use crate::offline::import::spring;
use crate::offline::import::tree::ConfigNode;
use crate::offline::import::write::statuses_text;

const SERVER_ERRORS: Range<u16> = 500..600;
const PREDICATES: [&str; 3] = [
    "recordFailurePredicate",
    "ignoreExceptionPredicate",
    "recordResultPredicate",
];

/// The statuses that a class stands for; none if it is the application's own.
fn statuses(class: &str) -> Option<Range<u16>> {
    let name = class.rsplit(['.', '$']).next()?;
    let known = [
        "java.",
        "org.springframework.",
        "feign.",
        "io.github.resilience4j.",
        "io.netty.",
    ];
    known.iter().find(|package| class.starts_with(**package))?;
    match name {
        "HttpServerErrorException"
        | "FeignServerException"
        | "Throwable"
        | "Exception"
        | "ResponseStatusException"
        | "RuntimeException" => Some(SERVER_ERRORS),
        "HttpClientErrorException" | "FeignClientException" => Some(400..500),
        "HttpStatusCodeException"
        | "RestClientException"
        | "RestClientResponseException"
        | "WebClientException"
        | "WebClientResponseException"
        | "FeignException" => Some(400..600),
        _ => Some(spring::status(name).map_or(0..0, |status| status..status + 1)),
    }
}

/// The statuses that count as failures, if they are not the usual 5xx.
pub(super) fn convert(layers: &Layers, notes: &mut ReportLines) -> Option<Vec<u16>> {
    let classes = |key| layers.node(key).map(ConfigNode::list).unwrap_or_default();
    let (recorded, ignored) = (classes("recordExceptions"), classes("ignoreExceptions"));
    let mut failing = BTreeSet::new();
    if recorded.is_empty() {
        failing.extend(SERVER_ERRORS);
    }
    for class in &recorded {
        failing.extend(statuses(class).unwrap_or(SERVER_ERRORS));
    }
    for class in &ignored {
        failing.retain(|status| !statuses(class).is_some_and(|range| range.contains(status)));
    }
    let failing = Vec::from_iter(failing);
    let counted = format!(
        "timeouts, failed connections and the statuses {} are failures",
        statuses_text(&failing)
    );
    if recorded.is_empty() {
        notes.approximated(format!("any exception is a failure -> {counted}"));
    } else {
        notes.approximated(format!(
            "recordExceptions {} -> {counted}",
            recorded.join(", ")
        ));
    }
    for class in recorded.iter().filter(|class| statuses(class).is_none()) {
        notes.approximated(format!(
            "recordExceptions {class}: the application's own class, taken to mean 5xx"
        ));
    }
    for class in ignored {
        match statuses(class).filter(|range| !range.is_empty()) {
            Some(_) => notes.approximated(format!("ignoreExceptions {class} -> its statuses count as successes")),
            None => notes.dropped(format!("ignoreExceptions {class}: a gateway sees statuses, not exceptions; adjust `failure`")),
        }
    }
    for key in PREDICATES {
        if layers.node(key).is_some() {
            notes.dropped(format!(
                "{key}: Java code; say the same with the route's `failure`"
            ));
        }
    }
    (!failing.iter().copied().eq(SERVER_ERRORS)).then_some(failing)
}

/// In a gateway, the filter's `statusCodes` decide, and the lists of exceptions say nothing more.
pub(super) fn set_aside(layers: &Layers, notes: &mut ReportLines) {
    let keys = ["recordExceptions", "ignoreExceptions"]
        .into_iter()
        .chain(PREDICATES);
    for key in keys.filter(|key| layers.node(key).is_some()) {
        notes.dropped(format!("{key}: timeouts and failed connections always count here; the route's `failure` says what else does"));
    }
}
