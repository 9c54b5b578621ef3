//! The requests that wait for a slot, and the one order in which they get it.
//!
//! Priority first; then the endpoint with the fewest calls in flight, so that a flood on one leaves
//! its equals alone. Within an endpoint the oldest goes, while all will get their turn. When they
//! will not, it is the caller with the best claim, and then the newest, whose client is the
//! likeliest to be there still.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::callers::{Caller, Claim};
use super::meter::Meter;
use super::{EndpointId, NEVER, RANKS, Rank, Seconds};

/// The most requests of one priority that wait for one upstream. More are refused at once.
pub const MAX_QUEUED: u32 = 10_000;
/// A request waits this long, so that a false alarm delays requests and refuses none.
const PATIENCE: Seconds = 1.0;
/// Once its line has stood for this long and overflows, it waits two round trips, and at least this long.
const STANDING: Seconds = 2.0;
const LEAST_PATIENCE: Seconds = 0.25;
/// Streams and uploads wait this many times as long. It takes seconds to find out whether they do
/// harm, and they last longer than that anyway.
const LONG_CALLS: f64 = 5.0;
/// In a hopeless line a request waits this many round trips, in which a few slots come free.
const HOPELESS_TRIPS: f64 = 2.0;

/// Names a waiting request within its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueuePlace {
    line: LineId,
    number: u64,
}

/// The requests of one priority for one endpoint.
pub(super) type LineId = (Rank, EndpointId);

#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    pub(super) place: QueuePlace,
    pub(super) came: Seconds,
    pub(super) caller: Caller,
    pub(super) address: Option<Caller>,
    claim: Claim,
}

#[derive(Debug)]
struct WaitingLine {
    by_age: BTreeMap<u64, Waiter>,
    by_claim: BTreeSet<(Claim, Reverse<u64>)>,
    served: Meter,
    since: Seconds,
    emptied_at: Seconds,
    refused_at: Seconds,
}

#[derive(Debug, Default)]
pub(super) struct WaitQueue {
    lines: BTreeMap<LineId, WaitingLine>,
    waiting: [u32; RANKS],
    numbers: u64,
}

impl WaitingLine {
    /// Whether not all will get their turn, if they wait `scale` times as long as usual.
    fn is_overflowing(&self, scale: f64, now: Seconds) -> bool {
        let longest = self
            .by_age
            .values()
            .next()
            .map_or(0.0, |first| now - first.came);
        now - self.refused_at < scale * PATIENCE || longest > scale * PATIENCE / 2.0
    }
}

impl QueuePlace {
    pub(super) fn endpoint(self) -> EndpointId {
        self.line.1
    }
}

impl WaitQueue {
    pub(super) fn len(&self) -> u32 {
        self.waiting.iter().sum()
    }

    pub(super) fn has_core(&self) -> bool {
        self.waiting[Rank::Core as usize] > 0
    }

    /// If the queue is full, takes out the request of a line that has the worst claim, unless
    /// `claim` is no better. Otherwise a flood would keep everyone else from even waiting.
    pub(super) fn make_room(&mut self, id: LineId, claim: Claim) -> Option<Waiter> {
        let &(worst, Reverse(number)) = self.lines.get(&id)?.by_claim.last()?;
        let displaces = self.waiting[id.0 as usize] >= MAX_QUEUED && claim < worst;
        displaces.then(|| self.leave(QueuePlace { line: id, number }))?
    }

    /// Whether a request of this priority would have to go behind others for its endpoint.
    pub(super) fn has_line(&self, line: LineId) -> bool {
        self.lines
            .get(&line)
            .is_some_and(|line| !line.by_age.is_empty())
    }

    /// The lines that have someone in them.
    pub(super) fn lines(&self) -> impl Iterator<Item = LineId> {
        self.lines
            .iter()
            .filter(|(_, line)| !line.by_age.is_empty())
            .map(|(id, _)| *id)
    }

    /// A place, unless the queue is full.
    pub(super) fn join(
        &mut self,
        id: LineId,
        (caller, address): (Caller, Option<Caller>),
        claim: Claim,
        now: Seconds,
    ) -> Option<QueuePlace> {
        if self.waiting[id.0 as usize] >= MAX_QUEUED {
            return None;
        }
        let line = self.lines.entry(id).or_insert_with(|| WaitingLine {
            by_age: BTreeMap::new(),
            by_claim: BTreeSet::new(),
            served: Meter::default(),
            since: now,
            emptied_at: now,
            refused_at: NEVER,
        });
        if line.by_age.is_empty() && now - line.refused_at > PATIENCE {
            line.since = now;
        }
        self.numbers += 1;
        self.waiting[id.0 as usize] += 1;
        let place = QueuePlace {
            line: id,
            number: self.numbers,
        };
        line.by_age.insert(
            place.number,
            Waiter {
                place,
                came: now,
                caller,
                address,
                claim,
            },
        );
        line.by_claim.insert((claim, Reverse(place.number)));
        Some(place)
    }

    pub(super) fn leave(&mut self, place: QueuePlace) -> Option<Waiter> {
        let line = self.lines.get_mut(&place.line)?;
        let waiter = line.by_age.remove(&place.number)?;
        line.by_claim.remove(&(waiter.claim, Reverse(place.number)));
        self.waiting[place.line.0 as usize] -= 1;
        Some(waiter)
    }

    /// Takes out the request whose turn it is in a line.
    pub(super) fn next(&mut self, id: LineId, now: Seconds) -> Option<Waiter> {
        let line = self.lines.get_mut(&id)?;
        line.served.add(1.0, now);
        let (&oldest, _) = line.by_age.first_key_value()?;
        let overflowing = id.0 == Rank::Core || line.is_overflowing(1.0, now);
        // Clients that wait for their answers keep a short line going for ever. Served newest
        // first, its oldest would be refused for nothing.
        let short = (line.by_age.len() as f64) < line.served.current(now) * LEAST_PATIENCE / 2.0;
        let &(best, Reverse(newest)) = line.by_claim.first()?;
        let number = match (overflowing, short) {
            (false, _) => oldest,
            (true, true) => line.by_claim.range(..=(best, Reverse(0))).next_back()?.1.0,
            (true, false) => newest,
        };
        self.leave(QueuePlace { line: id, number })
    }

    /// Takes out a request of a line that has waited too long.
    pub(super) fn expired(
        &mut self,
        id: LineId,
        round_trip: Seconds,
        long_calls: bool,
        now: Seconds,
    ) -> Option<Waiter> {
        let line = self.lines.get_mut(&id)?;
        let scale = if long_calls { LONG_CALLS } else { 1.0 };
        let hopeless = now - line.since > scale * STANDING && line.is_overflowing(scale, now);
        let patience = if hopeless {
            (HOPELESS_TRIPS * round_trip).clamp(LEAST_PATIENCE, PATIENCE)
        } else {
            scale * PATIENCE
        };
        let place = line
            .by_age
            .values()
            .next()
            .filter(|first| now - first.came > patience)?
            .place;
        line.refused_at = now;
        self.leave(place)
    }

    /// Drops the lines that have been empty for a while.
    pub(super) fn tidy(&mut self, now: Seconds) {
        self.lines.retain(|_, line| {
            if !line.by_age.is_empty() {
                line.emptied_at = now;
            }
            now - line.emptied_at < PATIENCE
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::callers::Callers;
    use super::*;

    const LINE: LineId = (Rank::Low, EndpointId(0));

    /// A queue in which callers 0, 1, 2 and so on have each asked once, at time 0.
    fn queue_of(callers: u32) -> WaitQueue {
        let mut queue = WaitQueue::default();
        for caller in (0..callers.into()).map(Caller) {
            queue.join(
                LINE,
                (caller, None),
                Callers::default().claim(caller, None),
                0.0,
            );
        }
        queue
    }

    #[test]
    fn the_oldest_goes_first_until_the_line_overflows() {
        let next = |now| queue_of(50).next(LINE, now).unwrap().caller;
        assert_eq!([0.1, 0.9].map(next), [Caller(0), Caller(49)]);
    }

    #[test]
    fn a_request_is_refused_only_after_a_second() {
        let expired = |now| queue_of(1).expired(LINE, 0.05, false, now).is_some();
        assert_eq!([0.9, 1.1].map(expired), [false, true]);
    }

    #[test]
    fn a_light_caller_takes_a_floods_place_in_a_full_queue() {
        let (mut queue, mut callers) = (WaitQueue::default(), Callers::default());
        while queue
            .join(LINE, (Caller(1), None), callers.claim(Caller(1), None), 0.0)
            .is_some()
        {}
        assert_eq!(queue.len(), MAX_QUEUED);
        assert!(
            queue
                .make_room(LINE, callers.claim(Caller(1), None))
                .is_none()
        );
        let claim = callers.claim(Caller(2), None);
        assert_eq!(queue.make_room(LINE, claim).unwrap().caller, Caller(1));
        assert!(queue.join(LINE, (Caller(2), None), claim, 0.0).is_some());
    }
}
