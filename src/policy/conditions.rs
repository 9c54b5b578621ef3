//! A route's `match`: what a request must have, and how specific that makes the route.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Header, HostPattern, List, Method, PathPattern, Text, Value};
use crate::fields::cookies;

/// Conditions that a request must all meet.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Match {
    /// One of these paths. `{name}` is any one segment, or a part of one as in `{id}.pdf`; `/**` at
    /// the end is the path and all below.
    pub path: List<PathPattern>,
    /// One of these methods. Default: any.
    #[serde(default)]
    pub methods: List<Method>,
    /// One of these hosts, on any port. Default: any.
    #[serde(default)]
    pub host: List<HostPattern>,
    /// All of these headers, each with this value. A `*` at its end stands for any text.
    #[serde(default)]
    pub headers: BTreeMap<Header, Value>,
    /// All of these query parameters, each with this value once decoded. It may end in `*`.
    #[serde(default)]
    pub query: BTreeMap<Text, Value>,
    /// All of these cookies, each with this value. It may end in `*`.
    #[serde(default)]
    pub cookies: BTreeMap<Text, Value>,
}

impl Match {
    /// Whether a request meets the conditions other than the host and the path.
    pub fn accepts(&self, method: &http::Method, query: &str, headers: &HeaderMap) -> bool {
        let has_parameter = |(name, value): (&Text, &Value)| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs.any(|(key, sent)| key == **name && value.accepts(sent.as_bytes()))
        };
        let has_cookie =
            |(name, value): (&Text, &Value)| cookies(headers, name).any(|sent| value.accepts(sent));
        (self.methods.is_empty() || self.methods.iter().any(|own| own.0 == method))
            && (self.headers.iter()).all(|(name, value)| value.is_in(headers, name))
            && self.query.iter().all(has_parameter)
            && self.cookies.iter().all(has_cookie)
    }

    /// Orders routes with the same host and path: the smallest is the most specific. A query
    /// parameter names an operation, so it outranks a header or a cookie, which names a caller.
    pub fn rank(&self) -> impl Ord + use<> {
        let values = || {
            let values = self.headers.values().chain(self.query.values());
            values.chain(self.cookies.values())
        };
        let exact = values().filter(|value| value.prefix().is_none()).count();
        let prefixes: usize = values().filter_map(Value::prefix).map(<[u8]>::len).sum();
        let counts = (values().count(), self.query.len(), self.headers.len());
        (self.methods.is_empty(), Reverse((counts, exact, prefixes)))
    }

    /// Whether one request can meet both, apart from their hosts and paths.
    pub fn overlaps(&self, other: &Self) -> bool {
        let methods = self.methods.is_empty()
            || other.methods.is_empty()
            || self.methods.iter().any(|own| other.methods.contains(own));
        methods
            && agree(&self.headers, &other.headers)
            && agree(&self.query, &other.query)
            && agree(&self.cookies, &other.cookies)
    }
}

fn agree<K: Ord>(own: &BTreeMap<K, Value>, theirs: &BTreeMap<K, Value>) -> bool {
    let covers = |a: &Value, b: &Value| a.accepts(b.prefix().unwrap_or(b.0.as_bytes()));
    own.iter().all(|(name, own)| {
        (theirs.get(name)).is_none_or(|theirs| covers(own, theirs) || covers(theirs, own))
    })
}
