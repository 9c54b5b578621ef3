//! What answers a request that was refused or failed, and who may read such answers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::units::scalar;
use super::{Header, List, Origin, PathPattern, Text, Time, Value};
use crate::reason::FallbackKind;

/// One way to answer in place of the upstream.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fallback {
    /// A fixed answer.
    Static(Static),
    /// The last complete 200 to the same GET.
    Cached(Cached),
    /// A simpler service or path.
    Upstream(Alternate),
    /// Answer 202 now and deliver the request later.
    Defer(Defer),
}

impl Fallback {
    /// Its name in headers and metrics.
    pub fn kind(&self) -> FallbackKind {
        match self {
            Self::Static(_) => FallbackKind::Static,
            Self::Cached(_) => FallbackKind::Cached,
            Self::Upstream(_) => FallbackKind::Upstream,
            Self::Defer(_) => FallbackKind::Deferred,
        }
    }
}

/// A fixed answer.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Static {
    /// Default: 200.
    pub status: FinalStatus,
    /// The body, as text.
    pub body: Option<Text>,
    /// A file that holds the body, read when the policy loads.
    pub file: Option<PathBuf>,
    /// Default: by the file's extension; JSON for a body that is JSON; otherwise plain text.
    pub content_type: Option<Value>,
    /// More response headers, such as `Location`.
    pub headers: BTreeMap<Header, Value>,
}

/// The status of a final answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FinalStatus(pub StatusCode);
scalar!(FinalStatus, "a status from 200 to 599", "integer");

impl FinalStatus {
    /// Why an answer with this status can have no body, if it cannot.
    pub(super) fn why_no_body(self) -> Option<String> {
        let status = self.0.as_u16();
        matches!(status, 204 | 205 | 304)
            .then(|| format!("a {status} has no body; remove it, or use 200"))
    }
}

impl FromStr for FinalStatus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let status = text.parse::<StatusCode>().ok();
        status
            .filter(|status| (200..600).contains(&status.as_u16()))
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a status from 200 to 599"))
    }
}

/// The last complete 200 to the same GET.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cached {
    /// The oldest answer that may be given. Default: 10m.
    pub max_age: Time,
    /// Declares that the answer is the same for everyone, so that request headers such as
    /// `Authorization` and `Cookie` no longer separate callers. `Vary` still does.
    pub shared: bool,
}

impl Default for Cached {
    fn default() -> Self {
        Self {
            max_age: Time::secs(600),
            shared: false,
        }
    }
}

/// A simpler service or path.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Alternate {
    /// The upstream to ask.
    pub name: Text,
    /// The path to ask for, written like `rewrite`. Default: the one that the route forwards.
    pub path: Option<PathPattern>,
}

/// Answer 202 now and deliver later. The top-level `deferred` holds the queue's settings.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Defer {}

/// Which web pages may read the gateway's own answers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    /// These origins may, with credentials. `"*"` lets any origin, without credentials.
    pub origins: List<AllowedOrigin>,
}

/// An origin as a browser sends it, or `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedOrigin(pub String);
scalar!(
    AllowedOrigin,
    "an origin such as https://shop.example, or \"*\""
);

impl FromStr for AllowedOrigin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "*" => Ok(Self(text.to_owned())),
            _ if text.contains('*') => {
                Err("list each origin in full; only a lone `*` is a wildcard".into())
            }
            _ => text.parse().map(|origin: Origin| Self(origin.to_string())),
        }
    }
}
