//! Which caller goes first when not all can: the light before the heavy, then those who are in.

use foldhash::HashMap;

use super::Seconds;

/// The most callers that are remembered from one second. A heavy one is among the first to ask.
const MAX_CALLERS: usize = 32_768;
/// An address adds no more callers to the table after this many requests in a second, so that
/// made-up keys cannot fill it.
const MAX_FROM_ADDRESS: u32 = 4096;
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
    /// Its address's, if that is the heavier, and then its own if it shares that address.
    weight: (u32, u32),
    newcomer: bool,
    luck: u16,
}

#[derive(Clone, Copy, Debug, Default)]
struct CallerRecord {
    requests: u32,
    served: bool,
}

/// The callers of the last two seconds in which requests had to wait.
#[derive(Debug, Default)]
pub(super) struct Callers {
    current: HashMap<Caller, CallerRecord>,
    previous: HashMap<Caller, CallerRecord>,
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

    /// Counts a request, and gives its caller's claim. One that a key names has an `address` too,
    /// whose share no number of keys can add to.
    pub(super) fn claim(&mut self, caller: Caller, address: Option<Caller>) -> Claim {
        let (earlier, latest) =
            address.map_or_else(Default::default, |address| self.count(address, true));
        let (before, lately) = self.count(caller, latest.requests <= MAX_FROM_ADDRESS);
        let weight = weigh(before.requests + lately.requests);
        // Several keys weigh no less than their address would alone. Unlike the sum, this does not
        // swing within a second, which would reorder them.
        let shared = (latest.requests > lately.requests || earlier.requests > before.requests)
            .then(|| weigh(2 * earlier.requests.max(latest.requests)));
        // Heavy callers are on no journey, and take turns.
        let light = weight == 0;
        Claim {
            weight: shared.map_or((weight, 0), |shared| (weight.max(shared), weight)),
            newcomer: light && !before.served && !lately.served,
            luck: if light {
                ((caller.0 >> 48) as u16).wrapping_add(self.luck_offset)
            } else {
                0
            },
        }
    }

    pub(super) fn served(&mut self, caller: Caller) {
        if let Some(record) = self.record(caller, true) {
            record.served = true;
        }
    }

    /// Counts a request, and gives the records of the second before and of this one.
    fn count(&mut self, caller: Caller, may_add: bool) -> (CallerRecord, CallerRecord) {
        let before = self.previous.get(&caller).copied().unwrap_or_default();
        let lately = self
            .record(caller, may_add || before.requests >= LIGHT)
            .map(|record| {
                record.requests += 1;
                *record
            });
        (before, lately.unwrap_or_default())
    }

    fn record(&mut self, caller: Caller, may_add: bool) -> Option<&mut CallerRecord> {
        let room =
            (may_add && self.current.len() < MAX_CALLERS) || self.current.contains_key(&caller);
        room.then(|| self.current.entry(caller).or_default())
    }
}

fn weigh(requests: u32) -> u32 {
    (requests / LIGHT).checked_ilog2().map_or(0, |log| log + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_light_go_before_the_heavy_and_those_who_are_in_before_newcomers() {
        let mut callers = Callers::default();
        let [shopper, newcomer, scraper] = [u64::MAX, 1, 2].map(Caller);
        for _ in 0..100 {
            callers.claim(scraper, None);
        }
        callers.served(scraper);
        callers.served(shopper);
        assert!(
            [shopper, newcomer, scraper]
                .map(|caller| callers.claim(caller, None))
                .is_sorted()
        );
    }

    #[test]
    fn made_up_keys_buy_an_address_nothing_and_real_ones_tell_its_users_apart() {
        let mut callers = Callers::default();
        let [home, office, farm, robot] = [1, 2, 3, 4].map(Caller);
        for key in 100..100_000 {
            callers.claim(Caller(key), Some(farm));
        }
        for _ in 0..200 {
            callers.claim(robot, Some(office));
        }
        assert!(callers.current.len() < 5000);
        let asking = [
            (Caller(5), home),
            (Caller(6), office),
            (robot, office),
            (Caller(7), farm),
        ];
        let claims = asking.map(|(key, address)| callers.claim(key, Some(address)));
        assert!(
            claims.is_sorted_by(|a, b| a.weight < b.weight),
            "{claims:?}"
        );
    }

    #[test]
    fn an_address_that_makes_keys_up_goes_no_sooner_than_an_honest_one_as_heavy() {
        let mut callers = Callers::default();
        for request in 0..500 {
            let honest = callers.claim(Caller(1), Some(Caller(2)));
            let cheat = callers.claim(Caller(100 + request), Some(Caller(3)));
            assert!(request < 20 || honest < cheat, "{honest:?} {cheat:?}");
        }
    }

    #[test]
    fn the_table_is_bounded_and_empties_by_itself() {
        let mut callers = Callers::default();
        for caller in 0..100_000 {
            callers.claim(Caller(caller), None);
        }
        assert_eq!(callers.current.len(), MAX_CALLERS);
        callers.tick(0.0, 1.0);
        callers.tick(0.0, 2.0);
        assert!(callers.is_empty());
    }
}
