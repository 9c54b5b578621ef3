//! Divides calls among the servers in use: by weight, and for sticky callers by a hash.
//!
//! Both use rendezvous hashing, so a server that comes or goes moves only its own callers.

use std::ops::Range;

use super::ServerId;

/// A server, with its place in the policy.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// Its name, which every replica computes alike.
    pub id: ServerId,
    /// Likewise for its URL, which may have several addresses.
    pub group: u64,
    /// That URL's weight, if the upstream has weights.
    pub weight: Option<u32>,
}

#[derive(Debug)]
struct Group {
    name: u64,
    weight: f64,
    servers: Range<usize>,
}

/// The servers that get ordinary calls.
#[derive(Debug, Default)]
pub(super) struct Shares {
    servers: Vec<ServerId>,
    /// Empty without weights.
    groups: Vec<Group>,
}

impl Member {
    /// A server of an upstream that has no weights.
    pub fn equal(id: ServerId) -> Self {
        Self {
            id,
            group: 0,
            weight: None,
        }
    }
}

impl Shares {
    /// Leaves out those with a weight of 0.
    pub(super) fn new(mut members: Vec<Member>) -> Self {
        members.retain(|member| member.weight != Some(0));
        members.sort_unstable_by_key(|member| (member.group, member.id));
        let mut shares = Self::default();
        for group in members.chunk_by(|a, b| a.group == b.group) {
            let first = shares.servers.len();
            shares.servers.extend(group.iter().map(|member| member.id));
            shares.groups.extend(group[0].weight.map(|weight| Group {
                name: group[0].group,
                weight: weight.into(),
                servers: first..first + group.len(),
            }));
        }
        shares
    }

    pub(super) fn all(&self) -> &[ServerId] {
        &self.servers
    }

    /// The servers of the URL that `draw` selects. Over many draws, each gets its weight's share.
    pub(super) fn group(&self, draw: u64) -> &[ServerId] {
        // The first of several exponential clocks to ring does so in proportion to its rate.
        let rings = |group: &Group| -(1.0 - luck(group.name, draw).f64()).ln() / group.weight;
        let first = self
            .groups
            .iter()
            .min_by(|a, b| rings(a).total_cmp(&rings(b)));
        first.map_or(&self.servers, |group| &self.servers[group.servers.clone()])
    }

    /// The server that `caller` stays on, of those that are `allowed`.
    pub(super) fn home(
        &self,
        caller: u64,
        allowed: impl Fn(&ServerId) -> bool,
    ) -> Option<ServerId> {
        let among = |servers: &[ServerId]| {
            let servers = servers.iter().copied().filter(&allowed);
            servers.max_by_key(|id| luck(id.0, caller).u64(..))
        };
        among(self.group(caller)).or_else(|| among(&self.servers))
    }
}

fn luck(name: u64, draw: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(fastrand::Rng::with_seed(name).u64(..) ^ draw)
}
