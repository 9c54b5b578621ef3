//! The verdict on all core traffic.

use serde::{Deserialize, Serialize};

use super::RouteStatus;
use crate::findings::Verdict;

/// The worst verdict on any core route, so that a busy one cannot hide a quiet one's outage.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CoreStatus {
    /// The verdict.
    pub verdict: Verdict,
    /// The same as a sentence, such as "Core is healthy".
    pub headline: String,
    /// The routes that have it, if it is trouble.
    pub routes: Vec<String>,
}

impl CoreStatus {
    pub(super) fn of(routes: &[RouteStatus]) -> Self {
        let verdicts = routes
            .iter()
            .filter_map(|it| Some((&it.name, it.core.as_ref()?.verdict)));
        let worst = verdicts.clone().map(|(_, verdict)| verdict).max();
        let blamed =
            verdicts.filter(|(_, verdict)| verdict.is_trouble() && Some(*verdict) == worst);
        Self {
            verdict: worst.unwrap_or_default(),
            headline: worst.map_or("No core routes", Verdict::headline).to_owned(),
            routes: blamed.map(|(name, _)| name.clone()).collect(),
        }
    }
}
