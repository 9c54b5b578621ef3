//! Who gives way when something runs short. Those who lose least go first: connections that carry
//! no request, then clients that have stopped sending or reading, by priority, and core ones last.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;
use slab::Slab;
use tokio::sync::watch;

use crate::clock;
use crate::events::EventKind;
use crate::memory::Fill;
use crate::policy::Class;
use crate::policy::Priority;
use crate::proxy::context::active::REQUESTS;
use crate::proxy::context::client::Client;
use crate::proxy::context::worker::Worker;
use crate::stall::STALLED;

/// However short of room, a connection has this long to send a request.
const GRACE: Duration = Duration::from_millis(100);
const PAYERS_PATIENCE: Duration = Duration::from_secs(3);
/// One round closes at most this share of a worker's connections and requests.
const BATCH: usize = 32;
/// The least time between two rounds. Memory takes longer to show what a round has freed.
const PAUSE: Duration = Duration::from_millis(1);
const MEMORY_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// The least time between a worker's events about one shortage.
const QUIET: Duration = Duration::from_mins(1);

/// What has run short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortage {
    Sockets,
    /// The part of the sockets that auxiliary requests may hold.
    AuxiliaryShare,
    KeptBodies(Class),
    Memory,
}

/// The order in which clients go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EvictionRank {
    Idle,
    Stalled(Priority),
    /// An auxiliary request that is doing nothing wrong, when memory is all but gone.
    Moving(Priority),
    /// Stalled on a core route, or idle after one, and so likely to be about to pay again.
    Core,
    /// It has only just connected, or had its answer.
    Young,
}

enum Holder {
    Connection(Rc<Client>),
    /// Its key in the worker's register.
    Request(usize),
}

struct Evictable {
    rank: EvictionRank,
    quiet: Duration,
    holder: Holder,
}

impl Shortage {
    pub(super) const ALL: [Self; 5] = [
        Self::Memory,
        Self::Sockets,
        Self::AuxiliaryShare,
        Self::KeptBodies(Class::Core),
        Self::KeptBodies(Class::Auxiliary),
    ];

    /// Makes room on `worker` whenever that is asked for.
    pub(super) async fn relieve(self, worker: Rc<Worker>) {
        let (mut demand, mut said) = (self.demand(&worker), None);
        while demand.changed().await.is_ok() {
            let now = clock::now();
            let cut = self.make_room(&worker, now);
            let is_news = cut > 0 || (self == Self::Memory && worker.memory.is(Fill::Tight));
            if is_news && said.is_none_or(|said| now >= said + QUIET) {
                said = Some(now);
                let events = worker.gateway.state.events();
                events.emit(
                    EventKind::Gateway,
                    "gateway",
                    self.message(),
                    json!({ "cut": cut }),
                );
            }
            // Every refusal asks, and a round looks at every client.
            let least = if self == Self::Memory {
                MEMORY_PAUSE
            } else {
                PAUSE
            };
            tokio::time::sleep((4 * (clock::now() - now)).clamp(least, LONGEST_PAUSE)).await;
        }
    }

    fn demand(self, worker: &Worker) -> watch::Receiver<()> {
        let gateway = &worker.gateway;
        match self {
            Self::Memory => gateway.sockets.memory.demand(),
            Self::Sockets => gateway.sockets.open.demand(),
            Self::AuxiliaryShare => gateway.sockets.auxiliary.demand(),
            Self::KeptBodies(class) => gateway.kept_bodies[class as usize].demand(),
        }
    }

    fn message(self) -> String {
        let (what, also) = match self {
            Self::Sockets => ("sockets (open files, or `limits.connections`)", ""),
            Self::AuxiliaryShare => ("sockets for auxiliary requests", ""),
            Self::KeptBodies(_) => ("`limits.kept_bodies`", ""),
            Self::Memory => (
                "memory (`limits.memory`)",
                ", then refusing auxiliary requests",
            ),
        };
        format!("short of {what}: cutting off clients that have stopped sending or reading{also}")
    }

    /// Returns how many requests were cut.
    fn make_room(self, worker: &Worker, now: Instant) -> usize {
        let mut candidates = Vec::new();
        match self {
            Self::KeptBodies(class) => drop_stalled_copies(class, now),
            Self::AuxiliaryShare => {
                candidates = stalled_requests(now);
                candidates.retain(|candidate| candidate.rank != EvictionRank::Core);
            }
            Self::Memory => {
                // This also asks for the next round, if memory is still tight.
                worker.memory.purge();
                candidates = memory_holders(worker, now);
            }
            Self::Sockets => {
                worker.pool.make_room(GRACE, now);
                candidates = stalled_requests(now);
                candidates.extend(idle_connections(now));
            }
        }
        let holders = Client::count() + REQUESTS.with_borrow(Slab::len);
        let mut cut = 0;
        for candidate in first_to_go(candidates).take(holders.div_ceil(BATCH)) {
            match candidate.holder {
                Holder::Connection(client) => client.close(),
                Holder::Request(key) => {
                    REQUESTS.with_borrow_mut(|all| all[key].cut());
                    cut += 1;
                }
            }
        }
        cut
    }
}

/// Those of the first rank, the longest quiet first. Between core and young clients, either of
/// which may be a payment, the larger crowd is the likelier cause of the shortage.
fn first_to_go(mut candidates: Vec<Evictable>) -> impl Iterator<Item = Evictable> {
    let count = |rank| candidates.iter().filter(|it| it.rank == rank).count();
    let first = match candidates.iter().map(|candidate| candidate.rank).min() {
        Some(EvictionRank::Core) if count(EvictionRank::Young) > count(EvictionRank::Core) => {
            Some(EvictionRank::Young)
        }
        first => first,
    };
    candidates.retain(|candidate| Some(candidate.rank) == first && candidate.quiet >= GRACE);
    candidates.sort_unstable_by_key(|candidate| Reverse(candidate.quiet));
    candidates.into_iter()
}

fn stalled_requests(now: Instant) -> Vec<Evictable> {
    REQUESTS.with_borrow(|requests| {
        let uncut = requests.iter().filter(|(_, request)| !request.is_cut);
        let stalled = uncut.filter_map(|(key, request)| {
            Some(Evictable {
                quiet: request.lag(now).filter(|lag| *lag >= STALLED)?,
                rank: request
                    .priority
                    .map_or(EvictionRank::Core, EvictionRank::Stalled),
                holder: Holder::Request(key),
            })
        });
        stalled.collect()
    })
}

/// Memory may stay tight for long, and a client in a handshake or a short pause holds little of
/// it. So whoever may be paying gets more time, until the budget is nearly gone.
fn memory_holders(worker: &Worker, now: Instant) -> Vec<Evictable> {
    let patience = match &worker.memory {
        memory if memory.is(Fill::Brink) => GRACE,
        memory if memory.is(Fill::NoHigh) => STALLED,
        memory if memory.is(Fill::Tight) => PAYERS_PATIENCE,
        _ => return Vec::new(),
    };
    let mut candidates = stalled_requests(now);
    candidates.extend(idle_connections(now));
    candidates.retain(|it| matches!(it.rank, EvictionRank::Stalled(_)) || it.quiet >= patience);
    if worker.memory.is(Fill::Brink) {
        candidates.extend(auxiliary_requests());
    }
    candidates
}

fn auxiliary_requests() -> Vec<Evictable> {
    REQUESTS.with_borrow(|requests| {
        let uncut = requests.iter().filter(|(_, request)| !request.is_cut);
        let auxiliary = uncut.filter_map(|(key, request)| {
            Some(Evictable {
                rank: EvictionRank::Moving(request.priority?),
                quiet: GRACE,
                holder: Holder::Request(key),
            })
        });
        auxiliary.collect()
    })
}

fn idle_connections(now: Instant) -> Vec<Evictable> {
    let mut candidates = Vec::new();
    for client in Client::all() {
        client.sign_ins.tidy(|pool| pool.make_room(STALLED, now));
        let (rank, quiet) = match client.dispensable(now) {
            // One that is within its grace still counts towards a flood, if it has yet to ask.
            Some((_, quiet)) if quiet < GRACE && !client.is_unfinished() => continue,
            Some((true, quiet)) => (EvictionRank::Core, quiet),
            Some((false, quiet)) if quiet < STALLED => (EvictionRank::Young, quiet),
            Some((false, quiet)) => (EvictionRank::Idle, quiet),
            None => continue,
        };
        candidates.push(Evictable {
            rank,
            quiet,
            holder: Holder::Connection(client),
        });
    }
    // A flood's connections close each other, and leave regular payers alone.
    let is_new = |it: &Evictable| matches!(&it.holder, Holder::Connection(client) if it.rank == EvictionRank::Young && client.is_unfinished());
    if candidates.iter().any(is_new) {
        candidates.retain(|candidate| candidate.rank != EvictionRank::Core);
    }
    candidates
}

fn drop_stalled_copies(class: Class, now: Instant) {
    REQUESTS.with_borrow(|requests| {
        for (_, request) in requests {
            if request.priority.is_none() == (class == Class::Core)
                && let Some(upload) = request.upload()
                && upload.lag(now).is_some_and(|lag| lag >= STALLED)
            {
                upload.give_up_copy();
            }
        }
    });
}
