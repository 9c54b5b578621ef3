//! From a request to its route.
//!
//! The most specific route wins: by host (exact, then the longest wildcard, then any), then by
//! path from the left (text, then `{name}`, then `**`), then by naming methods, then by the number
//! of headers. A lookup costs the same however many routes there are.

mod path;
mod rewrite;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use foldhash::HashMap;
use http::{HeaderMap, Method};

pub use self::{path::DotSegment, rewrite::forwarded};
use crate::policy::{Match, Policy, Segment};

/// The routes of one policy.
#[derive(Default)]
pub struct Router {
    exact_hosts: HashMap<String, Node>,
    /// Keyed by what follows the `*`, dot included.
    wildcard_hosts: HashMap<String, Node>,
    any_host: Node,
    conditions: Vec<Match>,
}

/// A route that matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// Its position in the policy's routes, which are ordered by name.
    pub route: usize,
    /// The position in `match.path` of the pattern that matched.
    pub pattern: usize,
}

#[derive(Default)]
struct Node {
    literals: HashMap<Vec<u8>, Node>,
    any: Option<Box<Node>>,
    /// Routes that end here, most specific first.
    here: Vec<Found>,
    /// Routes that end here in `**`, most specific first.
    below: Vec<Found>,
}

impl Router {
    /// Indexes the routes of `policy`.
    pub fn new(policy: &Policy) -> Self {
        let mut router = Self::default();
        let conditions: Vec<_> = policy
            .routes
            .values()
            .map(|route| route.matches.clone())
            .collect();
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
            ..router
        }
    }

    /// Whether any route depends on the host.
    pub fn has_hosts(&self) -> bool {
        !self.exact_hosts.is_empty() || !self.wildcard_hosts.is_empty()
    }

    /// The route of a request. `host` may carry a port; `path` has no query.
    pub fn find(
        &self,
        method: &Method,
        host: &str,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<Option<Found>, DotSegment> {
        path::check(path)?;
        let accepts = |found: &Found| {
            let wanted = &self.conditions[found.route];
            (wanted.methods.is_empty() || wanted.methods.iter().any(|own| own.0 == method))
                && wanted
                    .headers
                    .iter()
                    .all(|(name, value)| value.is_in(headers, name))
        };
        let search = |root: &Node| root.find(path::raw_segments(path), &accepts);
        if !self.has_hosts() {
            return Ok(search(&self.any_host));
        }
        let host = host_name(host);
        let suffixes = host.match_indices('.').map(|(at, _)| &host[at..]);
        let mut roots = (self.exact_hosts.get(&*host).into_iter())
            .chain(suffixes.filter_map(|suffix| self.wildcard_hosts.get(suffix)))
            .chain([&self.any_host]);
        Ok(roots.find_map(search))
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

impl Node {
    fn insert(&mut self, route: usize, matches: &Match) {
        for (pattern, path) in matches.path.iter().enumerate() {
            let node = path
                .segments
                .iter()
                .fold(&mut *self, |node, segment| match segment {
                    Segment::Literal(bytes) => node.literals.entry(bytes.clone()).or_default(),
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

    fn find<'a>(
        &self,
        mut segments: impl Iterator<Item = &'a str> + Clone,
        accepts: &impl Fn(&Found) -> bool,
    ) -> Option<Found> {
        let deeper = match segments.next() {
            None => self.here.iter().copied().find(accepts),
            Some(raw) => (self.literals.get(&*path::decode(raw)).into_iter())
                .chain(self.any.as_deref())
                .find_map(|node| node.find(segments.clone(), accepts)),
        };
        deeper.or_else(|| self.below.iter().copied().find(accepts))
    }
}
