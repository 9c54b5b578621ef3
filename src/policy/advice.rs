//! Warnings about policies that are valid but known to cause outages.

use super::{Policy, Problem};

pub(super) fn advice(_policy: &Policy) -> Vec<Problem> {
    Vec::new()
}
