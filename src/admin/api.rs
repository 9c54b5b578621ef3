//! The JSON that the API takes and gives, shared with the commands that call it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::reason::FallbackKind;
use crate::state::Obeyed;

/// The variable that holds the token, for a gateway and for the commands that call it.
pub const TOKEN_VARIABLE: &str = "CORELANE_ADMIN_TOKEN";

/// The body of `POST /api/v1/switch` and `POST /api/v1/level`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// The switch, or the level, which may be `none`.
    pub name: String,
    /// For a switch, `off` or `on`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<SwitchPosition>,
    /// How long it lasts, such as `2h`. Default: until it is changed.
    #[serde(default, rename = "for")]
    pub lasts: Option<String>,
    /// For a level, when it is to be set. Default: now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// For a level, take back its scheduled orders instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
    /// The `replaces` of a preview. The change is refused if another order has come since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<u64>,
    /// Why.
    pub reason: Option<String>,
    /// Who. Default: the caller's address.
    pub by: Option<String>,
    /// Only say what would change.
    #[serde(default)]
    pub dry_run: bool,
}

/// Where a switch is put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum SwitchPosition {
    /// Its routes answer with their fallbacks.
    Off,
    /// Its routes are served, unless the level holds them off.
    On,
}

/// What a [`Change`] did, or would do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changed {
    /// Whether this is only a preview.
    pub dry_run: bool,
    /// The change in a sentence.
    pub summary: String,
    /// Names the order that it replaces.
    pub replaces: u64,
    /// The routes that go off or come back on.
    pub routes: Vec<Affected>,
    /// Each replica's answer. Empty in a preview.
    pub replicas: Vec<Obeyed>,
    /// What the operator might not expect.
    pub notes: Vec<String>,
    /// Why the change is not certain to hold everywhere. With any of these the status is 202.
    pub failures: Vec<String>,
}

/// A route that a change turns off or on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Affected {
    /// Its name.
    pub name: String,
    /// Whether it is off afterwards.
    pub off: bool,
    /// Its upstream.
    pub upstream: String,
    /// Its requests a second, on all replicas.
    pub rate: f64,
    /// The share of all upstreams' work that it frees, or would be once it is on, from 0 to 1.
    pub share: f64,
    /// The same of its own upstream's work.
    pub upstream_share: f64,
    /// What answers for it while it is off. With none, clients get 503.
    pub fallbacks: Vec<FallbackKind>,
}

/// The body of `GET /api/v1/access`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Access {
    /// Whether the token can only look.
    pub read_only: bool,
}

/// The body of every error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    /// What is wrong, in a sentence.
    pub error: String,
}
