//! Which of an upstream's servers gets a call, and which are avoided.
//!
//! A server is blamed only for what its peers do not share, at most half are ejected on the
//! evidence of traffic, and when none is well all are used. Random choices follow from a seed.

mod failures;
mod health;
mod shares;
#[cfg(test)]
mod tests;
mod witnesses;

use foldhash::HashMap;

use self::health::ServerHealth;
pub use self::health::{Sign, Trouble};
pub use self::shares::Member;
use self::shares::Shares;
use self::witnesses::{Complaints, Senders};
use super::{NEVER, Seconds};

/// A call goes to the least busy of this many servers, from a random place in the list.
const COMPARED: usize = 4;
/// The draws after which a call takes a server that is not yet warm.
const DRAWS: usize = 4;
/// A server's response time is the mean of about this many answers.
const RECENT_ANSWERS: f64 = 16.0;
/// Auxiliary calls can be relied on to test a doubtful server for this long after the last one.
const AUXILIARY_GAP: Seconds = 0.5;

/// Names a server within its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub u64);

/// What a call asks of its server.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerNeeds<'a> {
    /// Whether it is core.
    pub core: bool,
    /// Whether its answer would tell if a server is well.
    pub telling: bool,
    /// A hash of its caller, which every replica computes alike.
    pub caller: u64,
    /// That of its address, if a key names the caller. Made-up keys are no further witnesses.
    pub address: Option<u64>,
    /// Servers that it must not go to.
    pub avoid: &'a [ServerId],
    /// A server that it goes back to only if no other is as well.
    pub leaving: Option<ServerId>,
}

/// A server at one moment.
#[derive(Clone, Copy, Debug)]
pub struct ServerView {
    /// Why it is avoided.
    pub trouble: Option<Trouble>,
    /// How long it has been in its present state.
    pub state_for: Seconds,
    /// Whether it gets less than its share, being new or just back.
    pub warming: bool,
    /// Calls that have not ended.
    pub in_flight: u32,
    /// The mean time of its last answers.
    pub response_time: Option<Seconds>,
}

#[derive(Clone, Debug)]
struct ServerState {
    member: Member,
    health: ServerHealth,
    senders: Senders,
    complaints: Complaints,
    in_flight: u32,
    response_time: Option<Seconds>,
}

/// The servers of one upstream.
#[derive(Debug)]
pub struct Servers {
    all: HashMap<ServerId, ServerState>,
    /// Those that get ordinary calls, and those that traffic has ejected.
    usable: Shares,
    ejected: Vec<ServerId>,
    /// Ejections and returns that have not been collected.
    changes: Vec<(ServerId, Option<Trouble>)>,
    sticky: bool,
    answers: u64,
    auxiliary_at: Seconds,
    random: fastrand::Rng,
}

impl Servers {
    /// An upstream with no servers yet.
    pub fn new(seed: u64) -> Self {
        Self {
            all: HashMap::default(),
            usable: Shares::default(),
            ejected: Vec::new(),
            changes: Vec::new(),
            sticky: false,
            answers: 0,
            auxiliary_at: NEVER,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Replaces the list. A server that stays keeps what is known of it. `sticky` keeps each caller
    /// on one server.
    pub fn set(&mut self, members: &[Member], sticky: bool, now: Seconds) {
        let mut old = std::mem::take(&mut self.all);
        let joining = old.values().any(|server| server.response_time.is_some());
        for &member in members {
            let server = old.remove(&member.id).unwrap_or_else(|| ServerState {
                member,
                health: ServerHealth::new(joining, now),
                senders: Senders::default(),
                complaints: Complaints::default(),
                in_flight: 0,
                response_time: None,
            });
            self.all.insert(member.id, ServerState { member, ..server });
        }
        self.sticky = sticky;
        self.sort_out();
    }

    /// Starts or ends one kind of trouble. Says whether that is news.
    pub fn mark(&mut self, id: ServerId, trouble: Trouble, present: bool, now: Seconds) -> bool {
        let Some(server) = self.all.get_mut(&id) else {
            return false;
        };
        let state = |health: &ServerHealth| (health.trouble(), health.ejected_as());
        let before = state(&server.health);
        server.health.set(trouble, present, now);
        let after = state(&server.health);
        if after != before {
            self.sort_out();
        }
        after.0 != before.0
    }

    /// The server for a call. An auxiliary call that can tell whether a server is well may probe
    /// an ejected one.
    pub fn pick(&mut self, wish: ServerNeeds, now: Seconds) -> Option<ServerId> {
        if !wish.core && wish.telling && !self.sticky {
            self.auxiliary_at = now;
            if !self.ejected.is_empty() {
                let id = self.ejected[self.random.usize(..self.ejected.len())];
                if self.all.get_mut(&id)?.health.take_probe(now) {
                    return Some(id);
                }
            }
        }
        let allowed = |id: &ServerId| !wish.avoid.contains(id) && wish.leaving != Some(*id);
        let chosen = match self.usable.all() {
            [only] => Some(*only).filter(allowed),
            _ if self.sticky => self.home(wish.caller, allowed, now),
            _ => self.least_busy(wish.core, allowed, now),
        };
        let id = chosen.or_else(|| self.last_resort(wish))?;
        self.sent(id, wish.address.unwrap_or(wish.caller), now);
        Some(id)
    }

    /// Notes whose call begins on `id`. [`Servers::pick`] does so itself.
    pub fn sent(&mut self, id: ServerId, caller: u64, now: Seconds) {
        if let Some(server) = self.all.get_mut(&id) {
            server.senders.add(caller, now);
        }
    }

    /// Counts a call on `id`.
    pub fn occupy(&mut self, id: ServerId) {
        if let Some(server) = self.all.get_mut(&id) {
            server.in_flight += 1;
        }
    }

    /// A call on `id` has ended.
    pub fn release(&mut self, id: ServerId, answered_in: Option<Seconds>) {
        let Some(server) = self.all.get_mut(&id) else {
            return;
        };
        server.in_flight = server.in_flight.saturating_sub(1);
        if let Some(time) = answered_in {
            self.answers += 1;
            server.health.answered();
            let mean = server.response_time.get_or_insert(time);
            *mean += (time - *mean) / RECENT_ANSWERS;
        }
    }

    /// Says whose call is about to end on `id`, and whether it `failed`. `pinned` says that no
    /// other server could have taken it.
    pub fn attribute(
        &mut self,
        id: ServerId,
        caller: u64,
        pinned: bool,
        failed: bool,
        now: Seconds,
    ) {
        let bound = pinned || self.sticky || self.usable.has_weights();
        if let Some(server) = self.all.get_mut(&id) {
            server.complaints.add(caller, bound, failed, now);
        }
    }

    /// Whether what happens on a server is its own fault, and says nothing about the upstream.
    pub fn is_blamed(&self, id: ServerId) -> bool {
        !self.ejected.is_empty() && self.ejected.binary_search(&id).is_ok()
    }

    /// Takes in what a call that began at `started` says. Says whether that ejected its server.
    pub fn observe(&mut self, id: ServerId, sign: Sign, started: Seconds, now: Seconds) -> bool {
        let count = self.all.len();
        let Some(server) = self.all.get_mut(&id).filter(|_| count > 1) else {
            return false;
        };
        let run = server.health.late_run();
        let may_change = server.health.observe(sign, started, self.answers, now);
        if server.health.late_run() > run {
            server.senders.turned_late(started, run == 0);
        }
        if !may_change {
            return false;
        }
        let verdict = match (server.health.ejected_as(), sign) {
            (Some(_), _) => None,
            _ if 2 * (self.ejected.len() + 1) > count => return false,
            (None, Sign::Stuck) if self.is_late_alone(id, started, now) => Some(Trouble::Late),
            (None, Sign::Failed) if self.fails_alone(id, now) => Some(Trouble::Failing),
            _ => return false,
        };
        self.judge(id, verdict, now);
        verdict.is_some()
    }

    /// The ejected servers that no auxiliary call comes to probe. That includes those in use for
    /// want of others.
    pub fn stranded(&self, strained: bool, now: Seconds) -> Vec<ServerId> {
        self.those(|health| health.is_stranded(strained, now))
    }

    /// Ejects a server, or with no trouble ends its ejection.
    pub fn judge(&mut self, id: ServerId, trouble: Option<Trouble>, now: Seconds) {
        if self.mark(id, trouble.unwrap_or(Trouble::Late), trouble.is_some(), now) {
            self.changes
                .retain(|(other, _)| self.all.contains_key(other));
            self.changes.push((id, trouble));
        }
    }

    /// Whether any is avoided.
    pub fn has_trouble(&self) -> bool {
        self.all
            .values()
            .any(|server| server.health.trouble().is_some())
    }

    /// The ejections and returns since this was last asked.
    pub fn changes(&mut self) -> Vec<(ServerId, Option<Trouble>)> {
        std::mem::take(&mut self.changes)
    }

    /// The state of one.
    pub fn view(&self, id: ServerId, now: Seconds) -> Option<ServerView> {
        let server = self.all.get(&id)?;
        let trouble = server.health.trouble();
        Some(ServerView {
            trouble,
            state_for: (now - server.health.since()).max(0.0),
            warming: trouble.is_none() && server.health.warmth(now) < 1.0,
            in_flight: server.in_flight,
            response_time: server.response_time,
        })
    }

    fn peers(&self, id: ServerId) -> impl Iterator<Item = &ServerHealth> {
        let peers = self.usable.all().iter().filter(move |peer| **peer != id);
        peers.map(|peer| &self.all[peer].health)
    }

    /// Asked when a call that began at `started` is stuck, in a run of late ones.
    fn is_late_alone(&self, id: ServerId, started: Seconds, now: Seconds) -> bool {
        let ServerState {
            member,
            health,
            senders,
            ..
        } = &self.all[&id];
        let since = health.stalled_since(started);
        let ahead = self.peers(id).filter(|peer| peer.has_overtaken(since));
        // At a low rate, few of many peers have had a call since.
        ahead.count() >= self.peers(id).count().div_ceil(2).clamp(1, 3)
            && health.lags(self.answers, self.usable.share_of(*member))
            && !senders.late_calls_are_one_callers(now)
    }

    fn fails_alone(&self, id: ServerId, now: Seconds) -> bool {
        let ServerState {
            health,
            senders,
            complaints,
            ..
        } = &self.all[&id];
        (health.record()).is_outlier_among(self.peers(id).map(ServerHealth::record))
            && self.peers(id).any(|peer| peer.has_outlived(health))
            && !complaints.are_one_callers(senders, now)
    }

    /// A warming server gets its callers a few at a time, and each of them moves once.
    fn home(
        &mut self,
        caller: u64,
        allowed: impl Fn(&ServerId) -> bool,
        now: Seconds,
    ) -> Option<ServerId> {
        let turn = fastrand::Rng::with_seed(caller).f64();
        let ready = |id: &ServerId| allowed(id) && turn < self.all[id].health.warmth(now);
        (self.usable.home(caller, ready)).or_else(|| self.usable.home(caller, allowed))
    }

    /// Of a few servers of a URL that is drawn by weight.
    fn least_busy(
        &mut self,
        core: bool,
        allowed: impl Fn(&ServerId) -> bool,
        now: Seconds,
    ) -> Option<ServerId> {
        // Core keeps away from a doubtful server while there are other calls to settle the doubt.
        // Those must not keep away, or it would stay in doubt and take a payment now and then.
        let wary = core && now - self.auxiliary_at < AUXILIARY_GAP;
        let load = |id: &ServerId| {
            let server = &self.all[id];
            let late = server.health.late_run().min(server.in_flight);
            (wary && late > 0, server.in_flight - late.min(2))
        };
        (1..=DRAWS).find_map(|draw| {
            let group = self.usable.group(self.random.f64());
            let (first, chance) = (self.random.usize(..usize::MAX / 2), self.random.f64());
            let candidates = (0..group.len().min(COMPARED)).filter_map(|place| {
                let id = group[(first + place) % group.len()];
                // A cold server is idle, and would win every comparison that it took part in.
                let warmth = self.all[&id].health.warmth(now);
                let ready = warmth >= 1.0 || (place == 0 && chance < warmth) || draw == DRAWS;
                (ready && allowed(&id)).then_some(id)
            });
            candidates.min_by_key(load)
        })
    }

    /// For a call that has already tried the servers that it would have been given.
    fn last_resort(&self, wish: ServerNeeds) -> Option<ServerId> {
        let left = self.all.iter().filter(|(id, _)| !wish.avoid.contains(id));
        let order = |(id, server): &(&ServerId, &ServerState)| {
            let trouble = server.health.trouble();
            let unreachable = trouble == Some(Trouble::Unreachable);
            let unwanted = wish.leaving == Some(**id) || server.member.weight == Some(0);
            (
                unreachable,
                trouble.is_some(),
                unwanted,
                server.in_flight,
                **id,
            )
        };
        left.min_by_key(order).map(|(id, _)| *id)
    }

    fn those(&self, wanted: impl Fn(&ServerHealth) -> bool) -> Vec<ServerId> {
        let all = self.all.iter().filter(|(_, server)| wanted(&server.health));
        let mut ids: Vec<_> = all.map(|(id, _)| *id).collect();
        ids.sort_unstable();
        ids
    }

    fn sort_out(&mut self) {
        let mut usable = self.those(|health| health.trouble().is_none());
        self.ejected = self.those(|health| health.ejected_as().is_some());
        if usable.is_empty() {
            usable = self.those(|health| health.trouble() != Some(Trouble::Unreachable));
            self.ejected.clear();
        }
        if usable.is_empty() {
            usable = self.those(|_| true);
        }
        self.usable = Shares::new(usable.iter().map(|id| self.all[id].member).collect());
    }
}
