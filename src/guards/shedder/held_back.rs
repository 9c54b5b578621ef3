//! The callers whose requests are refused most, for `status`.

use std::cmp::Reverse;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::admission::overload::Seconds;
use crate::guards::caller::Who;

/// Whoever has more than one in this many refusals is sure to be found (Misra and Gries).
const WATCHED: usize = 16;
const WINDOW: Seconds = 2.0;
/// A caller with fewer refusals in a window is unlucky, not heavy.
const OFTEN: u32 = 10;

/// A caller that is being held back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldBack {
    /// Its address, or its /64 for IPv6.
    pub address: IpAddr,
    /// Whether it is one key at that address. The key is not kept.
    pub by_key: bool,
    /// At least this many of its requests are refused a second.
    pub refused_per_second: f64,
}

/// Callers with their refusals.
type CallerCounts = Vec<(Who, u32)>;

#[derive(Default)]
pub(super) struct Refusals {
    /// In this window and the one before: by key, and by address.
    windows: [[CallerCounts; 2]; 2],
    opened: Seconds,
}

impl Refusals {
    pub(super) fn note(&mut self, who: Who, now: Seconds) {
        self.turn(now);
        let [keys, addresses] = &mut self.windows[0];
        if who.address.is_some() {
            count(keys, who);
        }
        count(
            addresses,
            Who {
                network: who.network,
                ..Who::GATEWAY
            },
        );
    }

    /// Those of the last whole window, the heaviest first. An address stands for its keys unless
    /// some of them are heavy by themselves.
    pub(super) fn heaviest(&mut self, now: Seconds) -> Vec<HeldBack> {
        self.turn(now);
        let [keys, addresses] = self.windows[1]
            .each_ref()
            .map(|it| it.iter().filter(|it| it.1 >= OFTEN));
        let unexplained =
            addresses.filter(|(who, _)| keys.clone().all(|key| key.0.network != who.network));
        let mut heavy: Vec<_> = keys.clone().chain(unexplained).collect();
        heavy.sort_by_key(|(_, count)| Reverse(*count));
        let describe = |(who, count): &(Who, u32)| HeldBack {
            address: who.network,
            by_key: who.address.is_some(),
            refused_per_second: f64::from(*count) / WINDOW,
        };
        heavy.into_iter().map(describe).collect()
    }

    fn turn(&mut self, now: Seconds) {
        let age = now - self.opened;
        if age >= 2.0 * WINDOW {
            (self.windows, self.opened) = (Default::default(), now);
        } else if age >= WINDOW {
            self.windows[1] = std::mem::take(&mut self.windows[0]);
            self.opened += WINDOW;
        }
    }
}

fn count(counts: &mut CallerCounts, who: Who) {
    if let Some((_, count)) = counts.iter_mut().find(|(other, _)| other == &who) {
        *count += 1;
    } else if counts.len() < WATCHED {
        counts.push((who, 1));
    } else {
        counts.retain_mut(|(_, count)| {
            *count -= 1;
            *count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn one_heavy_address_shows_among_thousands_and_is_then_forgotten() {
        let mut refusals = Refusals::default();
        for request in 0..4000 {
            let network = Ipv4Addr::from(if request % 4 == 0 { 7 } else { 100 + request }).into();
            refusals.note(
                Who {
                    network,
                    ..Who::GATEWAY
                },
                1.0,
            );
        }
        let addresses: Vec<_> = refusals.heaviest(2.5).iter().map(|it| it.address).collect();
        assert_eq!(addresses, [Ipv4Addr::from(7)]);
        assert!(refusals.heaviest(4.5).is_empty());
    }
}
