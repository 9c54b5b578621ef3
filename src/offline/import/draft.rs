//! The policy as it is being put together.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use super::path_filter::PathStep;
use super::report::ReportLines;
use crate::offline::{braces, printable};
use crate::policy::{Breaker, Bulkhead, Origin, PathPattern, Rate, Segment};

/// Leaves room in a policy's longest name for a number that tells two apart.
const MAX_NAME: usize = 190;

#[derive(Default)]
pub(super) struct Draft {
    pub(super) routes: Vec<DraftRoute>,
    positions: HashMap<String, usize>,
    pub(super) upstreams: BTreeMap<String, DraftUpstream>,
    /// The ceilings under `system`.
    pub(super) system: Vec<(&'static str, String)>,
    pub(super) listen: Option<SocketAddr>,
    /// What the source does to protect its services, and the policy does not.
    pub(super) warnings: Vec<&'static str>,
    /// What concerns no single route.
    pub(super) notes: ReportLines,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct DraftUpstream {
    /// None for a placeholder.
    pub(super) server: Option<Origin>,
    /// For a placeholder, what stands for the address in the source. It is never printed, and
    /// keeps two unknown addresses from becoming one upstream.
    pub(super) source: Option<String>,
    /// Whether it gets its own name in `Host`, not the client's.
    pub(super) own_host: bool,
    pub(super) connect_timeout: Option<Duration>,
}

#[derive(Clone, Default)]
pub(super) struct DraftRoute {
    pub(super) name: String,
    /// Other names that `--core` may use for it.
    pub(super) aliases: Vec<String>,
    /// Where it came from.
    pub(super) origins: Vec<String>,
    /// None for a placeholder.
    pub(super) paths: Vec<PathPattern>,
    pub(super) methods: Vec<String>,
    pub(super) hosts: Vec<String>,
    /// The values that it matches on, by the key in `match` and then by name.
    pub(super) values: BTreeMap<&'static str, BTreeMap<String, String>>,
    /// The gateway route that it takes its requests from.
    pub(super) inside: Option<String>,
    pub(super) upstream: Option<String>,
    /// Its answer, in place of an upstream's.
    pub(super) redirect: Option<Redirect>,
    pub(super) core: bool,
    /// The filters that change the path, until they have become `forwarding`.
    pub(super) steps: Vec<PathStep>,
    pub(super) forwarding: Forwarding,
    pub(super) request_headers: Edits,
    pub(super) response_headers: Edits,
    /// Whether its source is silent on timeouts and breakers, as opposed to having none.
    pub(super) keeps_defaults: bool,
    pub(super) timeout: Option<Duration>,
    /// The statuses that are failures, if not the usual ones.
    pub(super) statuses: Option<Vec<u16>>,
    pub(super) breakers: Vec<Breaker>,
    pub(super) bulkhead: Option<Bulkhead>,
    pub(super) rate_limit: Option<DraftRateLimit>,
    /// An upstream, and the path to ask it for.
    pub(super) fallbacks: Vec<(String, Option<PathPattern>)>,
    pub(super) notes: ReportLines,
}

#[derive(Clone)]
pub(super) struct Redirect {
    pub(super) status: u16,
    pub(super) location: String,
}

/// Headers with the value to set, or none to remove them.
pub(super) type Edits = BTreeMap<String, Option<String>>;

/// The path that the upstream gets.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Forwarding {
    #[default]
    Unchanged,
    Strip(usize),
    Rewrite(String),
}

impl fmt::Display for Forwarding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unchanged => f.write_str("no change"),
            Self::Strip(count) => write!(f, "strip_prefix: {count}"),
            Self::Rewrite(template) => write!(f, "rewrite: {template}"),
        }
    }
}

#[derive(Clone)]
pub(super) struct DraftRateLimit {
    pub(super) rate: Rate,
    pub(super) burst: u32,
    /// As a policy spells it; none for the whole route.
    pub(super) per: Option<String>,
}

impl DraftRateLimit {
    pub(super) fn text(&self) -> String {
        let mut keys = vec![("rate", self.rate.to_string())];
        if self.burst != self.rate.count.get() {
            keys.push(("burst", self.burst.max(1).to_string()));
        }
        keys.extend(self.per.clone().map(|per| ("per", per)));
        braces(&keys)
    }
}

/// A name that a policy accepts.
fn valid(name: &str) -> String {
    match printable(name.trim()) {
        empty if empty.is_empty() => "unnamed".into(),
        name => name.chars().take(MAX_NAME).collect(),
    }
}

/// `name`, or else the first of `name-2`, `name-3`... that is `free`.
pub(super) fn distinct(name: &str, free: impl Fn(&str) -> bool) -> String {
    let (base, mut number) = (valid(name), 1);
    let mut name = base.clone();
    while !free(&name) {
        number += 1;
        name = format!("{base}-{number}");
    }
    name
}

impl Draft {
    pub(super) fn has_route(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// The route that the sources call `name`, which is added if there is none.
    pub(super) fn route(&mut self, name: &str) -> &mut DraftRoute {
        if let Some(&position) = self.positions.get(name) {
            return &mut self.routes[position];
        }
        self.add_route(name, name)
    }

    /// Adds a route that the sources know as `key`, under a name like `name`.
    pub(super) fn add_route(&mut self, key: &str, name: &str) -> &mut DraftRoute {
        let name = distinct(name, |name| !self.has_route(name));
        let position = self.routes.len();
        self.positions.entry(key.to_owned()).or_insert(position);
        self.positions.insert(name.clone(), position);
        self.routes.push(DraftRoute {
            name,
            ..DraftRoute::default()
        });
        &mut self.routes[position]
    }

    /// Adds an upstream unless it is there already, and returns its name.
    pub(super) fn upstream(&mut self, name: &str, upstream: DraftUpstream) -> String {
        let fits = |name: &str| self.upstreams.get(name).is_none_or(|own| *own == upstream);
        let name = distinct(name, fits);
        self.upstreams.insert(name.clone(), upstream);
        name
    }

    /// The upstream for a server that a source names.
    pub(super) fn server(&mut self, origin: Origin, mut upstream: DraftUpstream) -> String {
        let name = match origin.port {
            80 | 443 => origin.host.to_string(),
            port => format!("{}-{port}", origin.host),
        };
        upstream.server = Some(origin);
        self.upstream(&name, upstream)
    }
}

impl DraftRoute {
    pub(super) fn comes_from(&mut self, origin: &str) {
        let origin = printable(origin);
        if !self.origins.contains(&origin) {
            self.origins.push(origin);
        }
    }

    /// A route has one timeout, so of several the shortest applies.
    pub(super) fn limit_time(&mut self, timeout: Duration) {
        self.timeout = Some(self.timeout.map_or(timeout, |own| own.min(timeout)));
    }
}

/// The scheme, host and port of a URL, without its credentials; and its path.
pub(super) fn split_url(text: &str) -> Option<(Origin, String)> {
    let url = url::Url::parse(text).ok()?;
    let origin = url.origin().ascii_serialization();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ":/.-_[]".contains(c);
    // A `/` or `#` in a password makes its start look like the host and port.
    let misread = text.contains('@') && url.username().is_empty() && url.password().is_none();
    if misread || !origin.chars().all(is_plain) {
        return None;
    }
    let origin = origin.replacen("ws", "http", usize::from(origin.starts_with("ws")));
    // The URL parser escapes the braces of `{id}`.
    let path = url.path().replace("%7B", "{").replace("%7D", "}");
    Some((origin.parse().ok()?, path))
}

/// The pattern that matches what an Ant-style pattern does, if there is one.
pub(super) fn ant_path(pattern: &str) -> Option<PathPattern> {
    let pattern = match pattern.rsplit_once("/{*") {
        Some((before, name)) if !name.contains('/') => format!("{before}/**"),
        _ => pattern.to_owned(),
    };
    let pattern = pattern.replace("/*.", "/{name}.");
    let slash = if pattern.starts_with('/') { "" } else { "/" };
    let unresolved = pattern.contains("${") || pattern.contains(char::is_control);
    format!("{slash}{pattern}")
        .parse()
        .ok()
        .filter(|_| !unresolved)
}

/// Whether everything that `narrow` matches, `broad` does too.
pub(super) fn covers(broad: &PathPattern, narrow: &PathPattern) -> bool {
    let (own, theirs) = (broad.segments.len(), narrow.segments.len());
    let mut pairs = broad.segments.iter().zip(&narrow.segments);
    ((broad.below && own <= theirs) || (own == theirs && !narrow.below))
        && pairs.all(|(own, theirs)| segment_covers(own, theirs))
}

pub(super) fn segment_covers(broad: &Segment, narrow: &Segment) -> bool {
    match (broad, narrow) {
        (Segment::Any(_), _) => true,
        (Segment::Mixed(own), Segment::Literal(theirs)) => own.captures(theirs).is_some(),
        _ => broad.shape() == narrow.shape(),
    }
}

/// The methods that both allow, where an empty list allows any; none if there are none.
pub(super) fn common_methods(a: &[String], b: &[String]) -> Option<Vec<String>> {
    if a.is_empty() || b.is_empty() {
        return Some([a, b].concat());
    }
    let both: Vec<_> = a.iter().filter(|it| b.contains(it)).cloned().collect();
    (!both.is_empty()).then_some(both)
}
