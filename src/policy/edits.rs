//! `request_headers` and `response_headers`: what the gateway sets and removes on the way.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Header, List, Policy, Problem, Value};

/// Changes to the headers of a request or a response.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HeaderEdits {
    /// Each of these is sent with this value, in place of any that it had.
    pub set: BTreeMap<Header, Value>,
    /// These are not sent.
    pub remove: List<Header>,
}

impl HeaderEdits {
    /// These edits with a route's `own`, which win where both name a header; none if both are empty.
    pub fn with(&self, own: &Self) -> Option<Self> {
        let mut all = own.clone();
        let inherited = |name: &Header| !own.names().any(|named| named == name);
        let set = self.set.iter().filter(|(name, _)| inherited(name));
        (all.set).extend(set.map(|(name, value)| (name.clone(), value.clone())));
        (all.remove.0).extend(self.remove.iter().filter(|name| inherited(name)).cloned());
        (all != Self::default()).then_some(all)
    }

    /// Makes the changes. CGI and WSGI read `x_user` as `x-user`, so that spelling goes too.
    pub fn apply(&self, headers: &mut HeaderMap) {
        let is_twin = |name: &&HeaderName| {
            name.as_str().contains('_') && {
                let dashed = name.as_str().replace('_', "-");
                self.names().any(|own| own.0 == *dashed)
            }
        };
        let twins: Vec<_> = headers.keys().filter(is_twin).cloned().collect();
        for name in twins.iter().chain(self.remove.iter().map(|name| &name.0)) {
            headers.remove(name);
        }
        for (name, value) in &self.set {
            headers.insert(&name.0, value.0.clone());
        }
    }

    fn names(&self) -> impl Iterator<Item = &Header> {
        self.set.keys().chain(self.remove.iter())
    }

    fn problems(&self, place: &[&str]) -> impl Iterator<Item = Problem> {
        let set = self.set.keys().filter_map(move |name| {
            let twice = self.remove.contains(name);
            let why = (name.why_fixed())
                .or_else(|| twice.then(|| "it is in `remove` too; keep one of them".into()))?;
            let keys = ["set", name.0.as_str()];
            Some(Problem::new(place.iter().chain(&keys), why))
        });
        let removed = self
            .remove
            .iter()
            .enumerate()
            .filter_map(move |(at, name)| {
                let (why, at) = (name.why_fixed()?, at.to_string());
                Some(Problem::new(place.iter().chain(&["remove", &at]), why))
            });
        set.chain(removed)
    }
}

impl Header {
    /// Why a policy can neither set nor remove it, if it cannot.
    pub fn why_fixed(&self) -> Option<String> {
        let name = self.0.as_str();
        if name == "host" {
            Some("`host` cannot be edited here; set `host` on the upstream".into())
        } else if name.starts_with("corelane-") {
            Some(format!(
                "`{name}` is the gateway's own, and cannot be edited"
            ))
        } else if self.stops_at_gateway() || matches!(name, "content-length" | "te" | "trailer") {
            Some(format!(
                "`{name}` frames the message or its connection, and cannot be edited"
            ))
        } else {
            None
        }
    }
}

impl Policy {
    /// Every `request_headers` and `response_headers`, with the keys that lead to it.
    pub(super) fn header_edits(&self) -> Vec<(Vec<&str>, &HeaderEdits)> {
        let mut all = vec![
            (vec!["request_headers"], &self.request_headers),
            (vec!["response_headers"], &self.response_headers),
        ];
        for (name, route) in &self.routes {
            all.push((
                vec!["routes", name, "request_headers"],
                &route.request_headers,
            ));
            all.push((
                vec!["routes", name, "response_headers"],
                &route.response_headers,
            ));
        }
        for (name, route) in &self.responders {
            all.push((
                vec!["routes", name, "response_headers"],
                &route.response_headers,
            ));
        }
        all
    }
}

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let all = policy.header_edits();
    let problems = all.iter().flat_map(|(place, edits)| edits.problems(place));
    problems.collect()
}
