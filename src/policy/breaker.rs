//! A breaker's numbers.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Policy, Problem};

/// A breaker with explicit numbers.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Breaker {}

pub(super) fn problems(_policy: &Policy) -> Vec<Problem> {
    Vec::new()
}
