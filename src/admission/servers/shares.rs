//! Divides calls among the servers in use: by weight, and for sticky callers by a hash.
//!
//! Callers are placed by rendezvous hashing, so a server that comes or goes moves only its own.

use std::ops::Range;

use foldhash::HashMap;

use super::ServerId;

/// Callers are placed in this many cohorts, so that each cohort's server is worked out only once.
const COHORTS: u64 = 1 << 14;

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
    /// Its weight and that of the groups before it.
    running_total: f64,
    servers: Range<usize>,
}

/// The servers that get ordinary calls.
#[derive(Debug, Default)]
pub(super) struct Shares {
    servers: Vec<ServerId>,
    /// In the order of their names. Empty without weights.
    groups: Vec<Group>,
    homes: HashMap<u64, Option<ServerId>>,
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
    /// Leaves out those with a weight of 0, unless there are no others.
    pub(super) fn new(mut members: Vec<Member>) -> Self {
        if members.iter().any(|member| member.weight != Some(0)) {
            members.retain(|member| member.weight != Some(0));
        }
        members.sort_unstable_by_key(|member| (member.group, member.id));
        let mut shares = Self::default();
        for group in members.chunk_by(|a, b| a.group == b.group) {
            let (first, before) = (shares.servers.len(), shares.total());
            shares.servers.extend(group.iter().map(|member| member.id));
            let weight = group[0].weight.filter(|weight| *weight > 0).map(f64::from);
            shares.groups.extend(weight.map(|weight| Group {
                name: group[0].group,
                weight,
                running_total: before + weight,
                servers: first..first + group.len(),
            }));
        }
        shares
    }

    pub(super) fn all(&self) -> &[ServerId] {
        &self.servers
    }

    pub(super) fn has_weights(&self) -> bool {
        !self.groups.is_empty()
    }

    /// The part of the calls that `member` is meant to get.
    pub(super) fn share_of(&self, member: Member) -> f64 {
        match (self.groups).binary_search_by_key(&member.group, |group| group.name) {
            Ok(at) => self.groups[at].weight / self.total() / self.groups[at].servers.len() as f64,
            Err(_) => 1.0 / self.servers.len() as f64,
        }
    }

    /// The servers of the URL that `draw`, from 0 to 1, falls on.
    pub(super) fn group(&self, draw: f64) -> &[ServerId] {
        let point = draw * self.total();
        let at = (self.groups).partition_point(|group| group.running_total <= point);
        self.servers_of(self.groups.get(at))
    }

    /// The server that `caller` stays on, of those that are `allowed`.
    pub(super) fn home(
        &mut self,
        caller: u64,
        allowed: impl Fn(&ServerId) -> bool,
    ) -> Option<ServerId> {
        let cohort = caller % COHORTS;
        let known = self.homes.get(&cohort).copied();
        let usual = known.unwrap_or_else(|| self.rendezvous(cohort, |_| true));
        self.homes.insert(cohort, usual);
        (usual.filter(&allowed)).or_else(|| self.rendezvous(cohort, allowed))
    }

    fn rendezvous(&self, cohort: u64, allowed: impl Fn(&ServerId) -> bool) -> Option<ServerId> {
        // The first of several exponential clocks to ring does so in proportion to its rate.
        let rings = |group: &Group| -(1.0 - luck(group.name, cohort).f64()).ln() / group.weight;
        let open = |group: &&Group| self.servers_of(Some(group)).iter().any(&allowed);
        let groups = self.groups.iter().filter(open);
        let first = groups.min_by(|a, b| rings(a).total_cmp(&rings(b)));
        let servers = self.servers_of(first).iter().copied().filter(&allowed);
        servers.max_by_key(|id| luck(id.0, cohort).u64(..))
    }

    fn servers_of(&self, group: Option<&Group>) -> &[ServerId] {
        group.map_or(&self.servers, |group| &self.servers[group.servers.clone()])
    }

    fn total(&self) -> f64 {
        self.groups.last().map_or(0.0, |group| group.running_total)
    }
}

fn luck(name: u64, cohort: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(fastrand::Rng::with_seed(name).u64(..) ^ cohort)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One server for each pair of a URL and its weight.
    fn shares(servers: &[(u64, u32)]) -> Shares {
        let member = |(&(group, weight), id): (&(u64, u32), u64)| Member {
            id: ServerId(id),
            group: 100 + group,
            weight: Some(weight),
        };
        Shares::new(servers.iter().zip(0..).map(member).collect())
    }

    fn homes(shares: &mut Shares, allowed: impl Fn(&ServerId) -> bool) -> Vec<u64> {
        let home = |caller| shares.home(caller, &allowed).unwrap().0;
        (0..10_000).map(home).collect()
    }

    #[test]
    fn a_draw_falls_on_each_url_by_its_weight() {
        let shares = shares(&[(1, 9), (1, 9), (2, 0), (3, 1)]);
        for draw in [0.0, 0.89] {
            assert_eq!(shares.group(draw), [ServerId(0), ServerId(1)]);
        }
        for draw in [0.9, 0.999] {
            assert_eq!(shares.group(draw), [ServerId(3)]);
        }
    }

    #[test]
    fn servers_without_weight_share_alike_when_they_are_all_that_is_left() {
        let shares = shares(&[(1, 0), (2, 0)]);
        assert_eq!(shares.group(0.7), [ServerId(0), ServerId(1)]);
    }

    #[test]
    fn callers_are_divided_by_weight_and_then_among_addresses() {
        let homes = homes(&mut shares(&[(1, 8), (1, 8), (2, 2)]), |_| true);
        for (id, expected) in (0..).zip([4000, 4000, 2000]) {
            let count = homes.iter().filter(|home| **home == id).count();
            assert!(count.abs_diff(expected) < 200, "{id}: {count}");
        }
    }

    #[test]
    fn a_server_that_goes_moves_only_its_own_callers() {
        let mut three = shares(&[(1, 1), (2, 5), (3, 2)]);
        let before = homes(&mut three, |_| true);
        let after = homes(&mut shares(&[(1, 1), (2, 5)]), |_| true);
        assert!((before.iter().zip(&after)).all(|(was, is)| was == is || *was == 2));
        assert_eq!(homes(&mut three, |id| id.0 != 2), after);
    }
}
