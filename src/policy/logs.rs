//! Optional logs of requests.

use schemars::JsonSchema;
use serde::Deserialize;

/// Optional logs of requests.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Logs {}
