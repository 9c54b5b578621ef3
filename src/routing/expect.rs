//! Holds a policy to its `expect`.

use std::collections::BTreeSet;

use super::Router;
use crate::policy::{Expected, Policy, Problem, SampleRequest};

/// A problem for each request in `expect` that would not get its class.
pub fn unmet_expectations(policy: &Policy) -> Vec<Problem> {
    if policy.expect.is_empty() {
        return Vec::new();
    }
    let classes = policy.routes.values().map(|route| route.class.into());
    let classes = classes.chain(std::iter::repeat(Expected::Respond));
    let hosts = policy.matches().flat_map(|(_, it)| it.host.iter());
    let checker = Checker {
        router: Router::new(policy),
        routes: (policy.matches().map(|(name, _)| name).zip(classes)).collect(),
        hosts: hosts.map(|host| &*host.0).chain([""]).collect(),
    };
    let unmet = policy.expect.iter().filter_map(|(request, &expected)| {
        let verdict = (request.parse()).and_then(|sample| checker.verdict(&sample, expected));
        Some(Problem::new(["expect", request], verdict.err()?))
    });
    unmet.collect()
}

struct Checker<'a> {
    router: Router,
    /// In the router's order.
    routes: Vec<(&'a str, Expected)>,
    /// Every host that a route names, and an empty one for all others. The router takes
    /// `*.shop.example` for a name under `shop.example`.
    hosts: BTreeSet<&'a str>,
}

impl Checker<'_> {
    /// A request with no host is tried on every one. A host outranks a path, so a route that is
    /// added for one host is the likeliest to take a payment unnoticed.
    fn verdict(&self, sample: &SampleRequest, expected: Expected) -> Result<(), String> {
        let hosts = match sample.host() {
            Some(host) => &BTreeSet::from([host]),
            None => &self.hosts,
        };
        let (wanted, mut routed) = (expected.as_str(), false);
        for host in hosts {
            let found = (self.router)
                .find(&sample.method, host, sample.target(), &sample.headers)
                .map_err(|cause| format!("expected {wanted}, but {cause}, so it gets 400"))?;
            let Some((name, class)) = found.map(|found| self.routes[found.route]) else {
                continue;
            };
            routed = true;
            if class == expected {
                continue;
            }
            let what = match class {
                Expected::Respond => format!("the route `{name}` answers it with `respond`"),
                _ => format!("the {} route `{name}` takes it", class.as_str()),
            };
            return Err(if host.is_empty() || sample.host().is_some() {
                format!("expected {wanted}, but {what}")
            } else {
                format!(
                    "expected {wanted}, but on the host {host} {what}; if only another host is meant, write the whole URL"
                )
            });
        }
        (routed.then_some(())).ok_or_else(|| format!("expected {wanted}, but no route matches it"))
    }
}
