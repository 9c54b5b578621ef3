//! From a request to its route.
//!
//! The most specific route wins: by host (exact, then the longest wildcard, then any), then by
//! path from the left (text, then text with a wildcard in it, then `{name}`, then `**`), then by
//! [`Match::rank`]. A lookup costs the same however many routes there are.

mod expect;
mod path;
mod rewrite;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use foldhash::HashMap;
use http::{HeaderMap, Method};

pub use self::expect::unmet_expectations;
pub use self::path::DotSegment;
pub use self::rewrite::{Unforwardable, forwarded, stripped};
use crate::policy::{Match, Mixed, Policy, Segment};

/// The routes of one policy.
#[derive(Default)]
pub struct Router {
    exact_hosts: HashMap<String, PathNode>,
    /// Keyed by what follows the `*`, dot included.
    wildcard_hosts: HashMap<String, PathNode>,
    any_host: PathNode,
    conditions: Vec<Match>,
    /// The position from which routes have `respond`.
    first_responder: usize,
}

/// A route that matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// Its position in [`Policy::matches`]: in the policy's routes, which are ordered by name, or
    /// beyond their end for one with `respond`.
    pub route: usize,
    /// The position in `match.path` of the pattern that matched.
    pub pattern: usize,
}

#[derive(Default)]
struct PathNode {
    literals: HashMap<Vec<u8>, PathNode>,
    /// Most specific first.
    mixed: Vec<(Mixed, PathNode)>,
    any: Option<Box<PathNode>>,
    /// Routes that end here, most specific first.
    here: Vec<Found>,
    /// Routes that end here in `**`, most specific first.
    below: Vec<Found>,
}

impl Router {
    /// Indexes the routes of `policy`.
    pub fn new(policy: &Policy) -> Self {
        let mut router = Self::default();
        let conditions: Vec<_> = policy.matches().map(|(_, own)| own.clone()).collect();
        let mut by_rank: Vec<_> = conditions.iter().enumerate().collect();
        by_rank.sort_by_cached_key(|(_, matches)| matches.rank());
        for (route, matches) in by_rank {
            if matches.host.is_empty() {
                router.any_host.insert(route, matches);
            }
            for host in matches.host.iter() {
                let root = match host.0.strip_prefix('*') {
                    Some(suffix) => router.wildcard_hosts.entry(suffix.to_owned()),
                    None => router.exact_hosts.entry(host.0.clone()),
                };
                root.or_default().insert(route, matches);
            }
        }
        Self {
            conditions,
            first_responder: policy.routes.len(),
            ..router
        }
    }

    /// Whether any route depends on the host.
    pub fn has_hosts(&self) -> bool {
        !self.exact_hosts.is_empty() || !self.wildcard_hosts.is_empty()
    }

    /// The route of a request. `host` may carry a port; `target` is the path and any query.
    pub fn find(
        &self,
        method: &Method,
        host: &str,
        target: &str,
        headers: &HeaderMap,
    ) -> Result<Option<Found>, DotSegment> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        path::check(path)?;
        let accepts = |found: &Found| self.conditions[found.route].accepts(method, query, headers);
        let found = self.search(host, path, &accepts);
        let hidden = found.and_then(|found| self.hider(found, host, path, &accepts));
        Ok(hidden.or(found))
    }

    fn search(&self, host: &str, path: &str, accepts: &impl Fn(&Found) -> bool) -> Option<Found> {
        let search = |root: &PathNode| root.find(path::raw_segments(path), accepts);
        if !self.has_hosts() {
            return search(&self.any_host);
        }
        let host = host_name(host);
        let suffixes = host.match_indices('.').map(|(at, _)| &host[at..]);
        let mut roots = (self.exact_hosts.get(&*host).into_iter())
            .chain(suffixes.filter_map(|suffix| self.wildcard_hosts.get(suffix)))
            .chain([&self.any_host]);
        roots.find_map(search)
    }

    /// The route with `respond` that hides `path` as some backends read it: WSGI serves
    /// `/admin%2Fusers` as `/admin/users`. It must spell out more of the path than `found` does, or
    /// a 404 for `/**` would take `/files/a%2Fb` from `/files/{name}`.
    fn hider(
        &self,
        found: Found,
        host: &str,
        path: &str,
        accepts: &impl Fn(&Found) -> bool,
    ) -> Option<Found> {
        if self.first_responder == self.conditions.len() {
            return None;
        }
        let other = self.search(host, &path::fully_separated(path)?, accepts)?;
        let spelt = |it: Found| {
            let segments = self.conditions[it.route].path[it.pattern].segments.iter();
            segments.filter(|it| !matches!(it, Segment::Any(_))).count()
        };
        (other.route >= self.first_responder && spelt(other) > spelt(found)).then_some(other)
    }
}

/// `Shop.Example.:8443` is `shop.example`.
fn host_name(host: &str) -> Cow<'_, str> {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => name,
        _ => host,
    };
    let name = name.trim_end_matches('.');
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

impl PathNode {
    fn insert(&mut self, route: usize, matches: &Match) {
        for (pattern, path) in matches.path.iter().enumerate() {
            let node = path
                .segments
                .iter()
                .fold(&mut *self, |node, segment| match segment {
                    Segment::Literal(bytes) => node.literals.entry(bytes.clone()).or_default(),
                    Segment::Mixed(mixed) => node.mixed_child(mixed),
                    Segment::Any(_) => node.any.get_or_insert_default(),
                });
            let ends = if path.below {
                &mut node.below
            } else {
                &mut node.here
            };
            ends.push(Found { route, pattern });
        }
    }

    fn mixed_child(&mut self, mixed: &Mixed) -> &mut Self {
        let known = (self.mixed).binary_search_by_key(&mixed.rank(), |(own, _)| own.rank());
        let at = known.unwrap_or_else(|at| {
            self.mixed.insert(at, (mixed.clone(), Self::default()));
            at
        });
        &mut self.mixed[at].1
    }

    fn find<'a>(
        &self,
        mut segments: impl Iterator<Item = &'a str> + Clone,
        accepts: &impl Fn(&Found) -> bool,
    ) -> Option<Found> {
        let deeper = match segments.next() {
            None => self.here.iter().copied().find(accepts),
            Some(raw) => {
                let segment = path::decode(raw);
                let rest = |node: &Self| node.find(segments.clone(), accepts);
                let mixed = self.mixed.iter();
                let mut fitting = mixed.filter(|(own, _)| own.captures(&segment).is_some());
                (self.literals.get(&*segment).and_then(rest))
                    .or_else(|| fitting.find_map(|(_, node)| rest(node)))
                    .or_else(|| rest(self.any.as_deref()?))
            }
        };
        deeper.or_else(|| self.below.iter().copied().find(accepts))
    }
}
