//! A route: which requests, how much they matter, and what guards them.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Breaker, Failure, Fallback, Header, HeaderEdits, List, Match, Prefix, Rate, Rewrite, Size,
    Text, Time, Timeout,
};
use crate::admission::breaker::Settings;

/// A kind of request and its treatment.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The requests that belong to this route. The most specific route wins.
    #[serde(rename = "match")]
    pub matches: Match,
    /// The upstream that serves them.
    pub upstream: Text,
    /// Core requests are always forwarded; auxiliary ones may be refused.
    pub class: Class,
    /// Low is shed first. Default: normal.
    pub priority: Option<Priority>,
    /// On a core route, `queue` makes requests wait at the gateway while core traffic alone is
    /// more than the service can do. Default: forward.
    #[serde(default)]
    pub over_capacity: OverCapacity,
    /// Who a request is from, when some must be shed and for `sticky`. Default: the gateway's.
    pub caller: Option<Per>,
    /// The switch that turns this route off; routes may share one. Default: the route's name.
    pub switch: Option<Text>,
    /// Shadow decides and reports, but lets everything through. Default: the gateway's mode.
    pub mode: Option<Mode>,
    /// How long to wait for the response headers, or `none`. Default: 30s.
    #[serde(default)]
    pub timeout: Timeout,
    /// Whether a request that may have been processed can be sent again. Default: by its method.
    pub idempotent: Option<bool>,
    /// Leading segments to remove before forwarding.
    pub strip_prefix: Option<Prefix>,
    /// The path to forward instead, which may use the `{name}` and `**` of the match.
    pub rewrite: Option<Rewrite>,
    /// Changes to the headers that the upstream gets, on top of the gateway's.
    #[serde(default)]
    pub request_headers: HeaderEdits,
    /// Changes to the headers that the client gets, on top of the gateway's.
    #[serde(default)]
    pub response_headers: HeaderEdits,
    /// The largest request body; a larger one gets 413. Default: no limit.
    pub max_body: Option<Size>,
    /// Which answers count as failures.
    #[serde(default)]
    pub failure: Failure,
    /// Independent breakers; `[]` for none. Default: one with safe settings.
    pub breakers: Option<List<Breaker>>,
    /// A cap on requests in flight.
    pub bulkhead: Option<Bulkhead>,
    /// A cap on the rate of requests.
    pub rate_limit: Option<RateLimit>,
    /// What answers a refused or failed request, tried in order.
    #[serde(default)]
    pub fallback: List<Fallback>,
}

impl Route {
    /// The breakers that apply: those written, or else the default one.
    pub fn effective_breakers(&self) -> Vec<Breaker> {
        match &self.breakers {
            Some(written) => written.to_vec(),
            None => vec![Breaker::default()],
        }
    }

    /// The numbers of each breaker that applies.
    pub fn breaker_settings(&self) -> Vec<Settings> {
        let breakers = self.effective_breakers();
        breakers.iter().map(Breaker::settings).collect()
    }

    /// The priority of an auxiliary route; a core route has none.
    pub fn effective_priority(&self) -> Option<Priority> {
        (self.class == Class::Auxiliary).then(|| self.priority.unwrap_or_default())
    }

    /// The switch of the auxiliary route called `name`; a core route has none.
    pub fn effective_switch<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        (self.class == Class::Auxiliary).then(|| self.switch.as_deref().unwrap_or(name))
    }

    /// Whether a request that may have been processed can be sent again.
    pub fn may_repeat(&self, method: &http::Method) -> bool {
        self.idempotent.unwrap_or_else(|| method.is_idempotent())
    }
}

/// Whether a route may ever be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Always forwarded, at once.
    Core,
    /// Makes way for core traffic.
    Auxiliary,
}

impl Class {
    /// The word in policies and labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Auxiliary => "auxiliary",
        }
    }
}

/// The order in which auxiliary routes are shed.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// Shed first.
    Low,
    /// Shed after low.
    #[default]
    Normal,
    /// Shed last.
    High,
}

impl Priority {
    /// The word in policies and labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Normal => "normal",
            Self::High => "high",
        }
    }
}

/// Whether decisions are acted on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Refuse what the rules refuse.
    #[default]
    Enforce,
    /// Report what would be refused, and let it through. Switches still apply.
    Shadow,
}

/// A cap on requests in flight, with an optional queue in front of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bulkhead {
    /// The most requests in flight.
    pub max_in_flight: NonZeroU32,
    /// The most requests that wait for a place. Default: 0.
    #[serde(default)]
    pub queue: u32,
    /// How long one may wait. Default: 1s.
    pub max_wait: Option<Time>,
}

impl Bulkhead {
    /// How long a request may wait in the queue.
    pub fn wait(&self) -> Time {
        self.max_wait.unwrap_or(Time::secs(1))
    }
}

/// A cap on the rate of requests.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    /// The sustained rate.
    pub rate: Rate,
    /// How many may arrive at once. Default: the count in `rate`.
    pub burst: Option<NonZeroU32>,
    /// Who gets a limit of their own. Default: the whole route shares one.
    #[serde(default)]
    pub per: Per,
    /// Whether the rate is for each replica, or divided among the live ones. Default: replica.
    #[serde(default)]
    pub scope: Scope,
}

/// What a core route does when core traffic alone is more than its service can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OverCapacity {
    /// Every request is forwarded at once.
    #[default]
    Forward,
    /// Requests wait at the gateway, light callers and new requests first, up to the timeout.
    Queue,
}

/// Who counts as one caller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    /// Everyone on the route together.
    #[default]
    Route,
    /// Each client address; each /64 for IPv6.
    ClientIp,
    /// Each value of this header.
    Header(Header),
    /// Each value of this query parameter.
    Query(Text),
    /// Each value of this cookie.
    Cookie(Text),
}

/// What a rate limit covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Each replica allows the whole rate.
    #[default]
    Replica,
    /// The rate is divided among the live replicas.
    Cluster,
}
