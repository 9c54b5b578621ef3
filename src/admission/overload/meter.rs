//! Running sums: rates that fade, and the replica's last second.

use std::collections::VecDeque;

use super::Seconds;

/// Amounts are gathered for this long before they are faded, so that adding one is cheap.
const BATCH: Seconds = 0.1;
const HORIZONS: [Seconds; 3] = [1.0, 10.0, 120.0];

/// An amount per second, over a second, ten seconds and two minutes. It needs no tick.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Meter {
    batch: f64,
    opened: Option<Seconds>,
    /// For each horizon, the faded amount and the faded time in which it came.
    faded: [(f64, Seconds); 3],
}

impl Meter {
    pub(super) fn add(&mut self, amount: f64, now: Seconds) {
        if now - *self.opened.get_or_insert(now) >= BATCH {
            self.faded = std::array::from_fn(|horizon| self.fade(horizon, now));
            (self.batch, self.opened) = (0.0, Some(now));
        }
        self.batch += amount;
    }

    /// The rate over about the last second.
    pub(super) fn current(&self, now: Seconds) -> f64 {
        self.rate(0, now)
    }

    /// The rate over about the last ten seconds.
    pub(super) fn usual(&self, now: Seconds) -> f64 {
        self.rate(1, now)
    }

    /// The rate over about the last two minutes.
    pub(super) fn lasting(&self, now: Seconds) -> f64 {
        self.rate(2, now)
    }

    /// The higher of the current and usual rates, which follows a rise at once and a fall slowly.
    pub(super) fn higher(&self, now: Seconds) -> f64 {
        self.current(now).max(self.usual(now))
    }

    fn rate(&self, horizon: usize, now: Seconds) -> f64 {
        let (amount, time) = self.fade(horizon, now);
        amount / time.max(BATCH)
    }

    fn fade(&self, horizon: usize, now: Seconds) -> (f64, Seconds) {
        let ((amount, time), horizon) = (self.faded[horizon], HORIZONS[horizon]);
        let elapsed = self.opened.map_or(0.0, |opened| (now - opened).max(0.0));
        let (kept, busy) = ((-elapsed / horizon).exp(), elapsed.min(BATCH));
        let idle = horizon * (1.0 - ((busy - elapsed) / horizon).exp());
        ((amount + self.batch) * kept, (time + busy) * kept + idle)
    }
}

/// What passed through in some stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct MeterTotals {
    /// Calls started.
    pub started: u32,
    /// Those of them that were auxiliary.
    pub auxiliary: u32,
    /// Calls whose response time is known.
    pub timed: u32,
    /// The sum of those times.
    pub time: Seconds,
}

impl MeterTotals {
    /// The mean response time.
    pub fn response_time(&self) -> Option<Seconds> {
        (self.timed > 0).then(|| self.time / f64::from(self.timed))
    }

    pub(super) fn add(&mut self, other: Self) {
        self.started += other.started;
        self.auxiliary += other.auxiliary;
        self.timed += other.timed;
        self.time += other.time;
    }
}

/// The totals of the last second, in batches.
#[derive(Debug, Default)]
pub(super) struct LastSecond(VecDeque<(Seconds, MeterTotals)>);

impl LastSecond {
    pub(super) fn add(&mut self, totals: MeterTotals, now: Seconds) {
        match self.0.back_mut() {
            Some((opened, batch)) if now - *opened < BATCH / 2.0 => batch.add(totals),
            _ => {
                self.0.retain(|(opened, _)| now - opened <= 1.0);
                self.0.push_back((now, totals));
            }
        }
    }

    pub(super) fn totals(&self, now: Seconds) -> MeterTotals {
        let mut sum = MeterTotals::default();
        for (_, batch) in self.0.iter().filter(|(opened, _)| now - opened <= 1.0) {
            sum.add(*batch);
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_is_right_from_the_start_and_fades_when_idle() {
        let mut meter = Meter::default();
        for step in 0..200 {
            meter.add(1.0, f64::from(step) / 100.0);
        }
        assert!((meter.current(2.0) - 100.0).abs() < 5.0);
        assert!((meter.usual(2.0) - 100.0).abs() < 5.0);
        assert!(meter.current(8.0) < 1.0 && meter.usual(8.0) > 10.0);
    }
}
