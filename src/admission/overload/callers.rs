//! Which caller goes first when not all can: the light before the heavy, then those who are in.

use foldhash::HashMap;

use super::Seconds;

/// The most callers that are remembered from one second. A heavy one is among the first to ask.
const MAX_CALLERS: usize = 32_768;
const GENERATION: Seconds = 1.0;
/// A caller is light up to this many requests in about the last one and a half seconds: a page
/// with its few calls. Each doubling beyond that goes behind the one before.
const LIGHT: u32 = 8;
/// The order among equals turns full circle in this time, so that nobody is unlucky for long.
const DRIFT: Seconds = 300.0;

/// Who a request is from: a hash that every replica computes alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller(pub u64);

/// A caller's claim to the next slot. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    weight: u32,
    newcomer: bool,
    luck: u16,
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    requests: u32,
    served: bool,
}

/// The callers of the last two seconds in which requests had to wait.
#[derive(Debug, Default)]
pub(super) struct Callers {
    current: HashMap<Caller, Record>,
    previous: HashMap<Caller, Record>,
    turned_at: Seconds,
    luck_offset: u16,
}

impl Callers {
    /// `wall` is the time of day, which replicas share.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is a fraction of the type's range"
    )]
    pub(super) fn tick(&mut self, wall: Seconds, now: Seconds) {
        self.luck_offset = ((wall / DRIFT).fract() * f64::from(u16::MAX)) as u16;
        if now - self.turned_at >= GENERATION {
            self.previous = std::mem::take(&mut self.current);
            self.turned_at = now;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.current.is_empty() && self.previous.is_empty()
    }

    /// Counts a request, and gives its caller's claim.
    pub(super) fn claim(&mut self, caller: Caller) -> Claim {
        let before = self.previous.get(&caller).copied().unwrap_or_default();
        let lately = self.record(caller).map_or_else(Record::default, |record| {
            record.requests += 1;
            *record
        });
        let weight = ((before.requests + lately.requests) / LIGHT)
            .checked_ilog2()
            .map_or(0, |log| log + 1);
        // Heavy callers are on no journey, and take turns.
        let light = weight == 0;
        Claim {
            weight,
            newcomer: light && !before.served && !lately.served,
            luck: if light {
                ((caller.0 >> 48) as u16).wrapping_add(self.luck_offset)
            } else {
                0
            },
        }
    }

    pub(super) fn served(&mut self, caller: Caller) {
        if let Some(record) = self.record(caller) {
            record.served = true;
        }
    }

    fn record(&mut self, caller: Caller) -> Option<&mut Record> {
        let room = self.current.len() < MAX_CALLERS || self.current.contains_key(&caller);
        room.then(|| self.current.entry(caller).or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_light_go_before_the_heavy_and_those_who_are_in_before_newcomers() {
        let mut callers = Callers::default();
        let [shopper, newcomer, scraper] = [u64::MAX, 1, 2].map(Caller);
        for _ in 0..100 {
            callers.claim(scraper);
        }
        callers.served(scraper);
        callers.served(shopper);
        assert!(
            [shopper, newcomer, scraper]
                .map(|caller| callers.claim(caller))
                .is_sorted()
        );
    }

    #[test]
    fn the_table_is_bounded_and_empties_by_itself() {
        let mut callers = Callers::default();
        for caller in 0..100_000 {
            callers.claim(Caller(caller));
        }
        assert_eq!(callers.current.len(), MAX_CALLERS);
        callers.tick(0.0, 1.0);
        callers.tick(0.0, 2.0);
        assert!(callers.is_empty());
    }
}
