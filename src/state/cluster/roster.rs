//! Who the replicas are, and whether they have obeyed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::state::{Presence, ReplicaStatus};

/// A replica reports every second, and is silent after missing a few.
const SILENT: Duration = Duration::from_secs(4);
const LOST: Duration = Duration::from_secs(15);
/// How long a lost replica stays listed.
pub(super) const FORGOTTEN: Duration = Duration::from_mins(5);

/// What a replica tells the others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) version: String,
    pub(super) started: Timestamp,
    /// The generation of the orders that it has applied.
    pub(super) applied: u64,
    /// Switches that are ordered off, but that its policy does not turn off.
    pub(super) unmet: Vec<String>,
    /// What its gateway [pools](super::Cluster::pool) with the others.
    #[serde(default)]
    pub(super) pooled: serde_json::Value,
}

#[derive(Clone, Debug)]
pub(super) struct Replica {
    pub(super) card: Card,
    pub(super) silence: Duration,
}

impl Replica {
    pub(super) fn presence(&self) -> Presence {
        match self.silence {
            silence if silence < SILENT => Presence::Live,
            silence if silence < LOST => Presence::Silent,
            _ => Presence::Lost,
        }
    }

    /// Why an order of this generation, for these switches, is not in force on this replica.
    pub(super) fn why_not(&self, generation: u64, needs: &[String]) -> Option<String> {
        if self.card.applied < generation {
            let seconds = self.silence.as_secs();
            return Some(format!("no answer; last heard from {seconds}s ago"));
        }
        let missing = needs.iter().find(|it| self.card.unmet.contains(it))?;
        Some(format!(
            "its policy differs, and does not turn off `{missing}`"
        ))
    }
}

/// The replicas by name.
#[derive(Clone, Debug, Default)]
pub(super) struct ReplicaRoster {
    pub(super) members: BTreeMap<String, Replica>,
    /// When Redis last came back, or was found emptied.
    returned: Option<Instant>,
    /// Those that were live before that, and have not been listed as live since.
    awaited: BTreeMap<String, Replica>,
}

impl ReplicaRoster {
    /// Redis has been away, so its list says little until the others have found it again.
    pub(super) fn distrust(&mut self, now: Instant) {
        self.returned = Some(now);
        self.awaited = self.members.clone();
        self.awaited.retain(|_, it| it.presence() == Presence::Live);
    }

    pub(super) fn update(&mut self, listed: BTreeMap<String, Replica>, now: Instant) {
        let patient = self.returned.is_some_and(|at| now < at + SILENT);
        let is_back =
            |name: &String| listed.get(name).map(Replica::presence) == Some(Presence::Live);
        self.awaited.retain(|name, _| patient && !is_back(name));
        self.members = listed;
        self.members.extend(self.awaited.clone());
    }

    /// How many are live; at least this one.
    pub(super) fn live(&self) -> u32 {
        let live = (self.members.values()).filter(|it| it.presence() == Presence::Live);
        u32::try_from(live.count()).unwrap_or(u32::MAX).max(1)
    }

    pub(super) fn statuses(&self, generation: u64) -> Vec<ReplicaStatus> {
        let status = |(name, member): (&String, &Replica)| ReplicaStatus {
            name: name.clone(),
            version: member.card.version.clone(),
            started: member.card.started,
            presence: member.presence(),
            up_to_date: member.card.applied >= generation,
        };
        self.members.iter().map(status).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(silences: &[(&str, u64)]) -> BTreeMap<String, Replica> {
        let member = |seconds| Replica {
            card: Card::default(),
            silence: Duration::from_secs(seconds),
        };
        let members = silences.iter();
        (members.map(|(name, seconds)| ((*name).to_owned(), member(*seconds)))).collect()
    }

    #[test]
    fn replicas_get_time_to_find_a_returning_redis() {
        let start = crate::clock::now();
        let mut roster = ReplicaRoster::default();
        roster.update(listed(&[("a", 0), ("b", 1), ("c", 0), ("d", 9)]), start);
        assert_eq!(roster.live(), 3);

        roster.distrust(start);
        roster.update(listed(&[("a", 0), ("b", 60)]), start + SILENT / 2);
        assert_eq!(roster.live(), 3);
        roster.update(listed(&[("a", 0), ("b", 0)]), start + SILENT);
        assert_eq!(roster.live(), 2);
    }

    #[test]
    fn a_replica_that_was_back_and_has_left_is_not_awaited() {
        let start = crate::clock::now();
        let mut roster = ReplicaRoster::default();
        roster.update(listed(&[("a", 0), ("b", 0)]), start);
        roster.distrust(start);
        roster.update(listed(&[("a", 0), ("b", 0), ("c", 0)]), start);
        roster.update(listed(&[("a", 0)]), start);
        assert_eq!(roster.live(), 1);
    }
}
