//! What an upstream can do, as seen whenever more was asked of it than that.
//!
//! Its rate depends on the mix of requests, and shedding changes the mix. So use and headroom are
//! reckoned in work: each answer counts for the time that it takes when nothing queues.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::admission::overload::Output;

/// The fewest saturated seconds that give a capacity.
const FEWEST_SECONDS: usize = 3;
/// Of a longer saturation, only the last so many seconds count.
const MOST_SECONDS: usize = 60;
/// A saturation is over after this many seconds without it.
const OVER: u32 = 10;
/// A second says nothing if more than this share of the upstream's answers came too late for anyone.
const MOST_LOST: f64 = 0.1;
/// A limit that moves by more than this factor in two seconds has not found the capacity yet.
const SETTLED: f64 = 1.25;
/// An upstream that does this much more than was seen has outgrown it.
const OUTGROWN: f64 = 1.15;
/// Present use is the mean of about this many seconds.
const RECENT: f64 = 3.0;
/// Core traffic that uses less of the capacity than this gives no figure for its growth.
const LEAST_CORE: f64 = 0.001;

/// What an upstream did while it was saturated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    answers: f64,
    work: f64,
    seen: Timestamp,
    /// Whether it has since done clearly more, which was then `seen`.
    outgrown: bool,
}

/// An upstream's capacity. All is `None` until it has been seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CapacityStatus {
    /// The requests a second that it served when it was last saturated, over all replicas.
    pub capacity_per_second: Option<f64>,
    /// When that was.
    pub capacity_seen: Option<Timestamp>,
    /// The share of that work which it is doing now.
    pub capacity_in_use: Option<f64>,
    /// The factor by which core traffic could grow if all else were shed; none without core traffic.
    pub core_could_grow: Option<f64>,
}

/// Learns one upstream's capacity.
#[derive(Debug, Default)]
pub struct Capacity {
    sighting: Option<Sighting>,
    /// The whole seconds of the present saturation.
    saturated: VecDeque<Output>,
    /// The seconds since it was last saturated, unless that is over.
    calm: Option<u32>,
    /// The limit at the end of the last two seconds, if it was saturated then.
    limits: [Option<f64>; 2],
    recent: Output,
}

impl Capacity {
    /// What was last seen, for a later process to [adopt](Self::adopt).
    pub fn sighting(&self) -> Option<Sighting> {
        self.sighting
    }

    /// Takes over what another process saw, if that is later.
    pub fn adopt(&mut self, other: Sighting) {
        if self.sighting.is_none_or(|own| own.seen < other.seen) {
            self.sighting = Some(other);
        }
    }

    /// Takes in a second's `output`, and the `limit` at its end if the upstream was saturated then.
    pub fn observe(&mut self, output: Output, limit: Option<f64>, now: Timestamp) {
        let recent = &mut self.recent;
        recent.answers += (output.answers - recent.answers) / RECENT;
        recent.work += (output.work - recent.work) / RECENT;
        recent.core_work += (output.core_work - recent.core_work) / RECENT;
        if let Some(sighting) = self.sighting.as_mut().filter(|it| !it.outgrown)
            && recent.answers > by_chance(OUTGROWN * sighting.answers)
            && recent.work > OUTGROWN * sighting.work
        {
            (sighting.outgrown, sighting.seen) = (true, now);
            self.calm = None;
        }
        let earlier = self.limits;
        self.limits = [limit, earlier[0]];
        let settled = limit.is_some_and(|limit| {
            let is_near = |other: f64| other <= SETTLED * limit && limit <= SETTLED * other;
            earlier.iter().all(|other| other.is_some_and(is_near))
        });
        if self.calm.is_none() {
            self.saturated = VecDeque::new();
        }
        self.calm = match limit {
            Some(_) => Some(0),
            None => self.calm.map(|calm| calm + 1).filter(|calm| *calm < OVER),
        };
        if !settled || output.work <= 0.0 || output.lost > MOST_LOST * output.answers {
            return;
        }
        self.saturated.truncate(MOST_SECONDS - 1);
        self.saturated.push_front(output);
        if self.saturated.len() >= FEWEST_SECONDS {
            self.sighting = Some(Sighting {
                answers: self.upper_quartile(|it| it.answers),
                work: self.upper_quartile(|it| it.work),
                seen: now,
                outgrown: false,
            });
        }
    }

    /// The figures for an operator.
    pub fn status(&self) -> CapacityStatus {
        let Some(Sighting {
            answers,
            work,
            seen,
            ..
        }) = self.sighting.filter(|it| !it.outgrown)
        else {
            return CapacityStatus::default();
        };
        // More work from no more answers means that calls now wait for something else.
        let comparable = self.recent.work <= OUTGROWN * work;
        let has_core = self.recent.core_work > LEAST_CORE * work;
        CapacityStatus {
            capacity_per_second: Some(answers.round()),
            capacity_seen: Some(seen),
            capacity_in_use: comparable.then(|| self.recent.work / work),
            core_could_grow: (comparable && has_core).then(|| work / self.recent.core_work),
        }
    }

    /// Not the median, since a limit that is too low can only lower the rate of a second.
    fn upper_quartile(&self, figure: fn(&Output) -> f64) -> f64 {
        let mut figures: Vec<_> = self.saturated.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[(figures.len() - 1) * 3 / 4]
    }
}

/// `rate` plus one Poisson deviation, which a mean of a few seconds seldom exceeds by chance.
fn by_chance(rate: f64) -> f64 {
    rate + rate.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some seconds of payments that take 100 ms and pages that take 10 ms.
    fn run(
        capacity: &mut Capacity,
        seconds: u32,
        (payments, pages, lost): (f64, f64, f64),
        full: bool,
    ) {
        let output = Output {
            answers: payments + pages,
            lost,
            work: 0.1 * payments + 0.01 * pages,
            core_work: 0.1 * payments,
        };
        for _ in 0..seconds {
            capacity.observe(output, full.then_some(20.0), Timestamp::UNIX_EPOCH);
        }
    }

    #[test]
    fn neither_a_busy_hour_nor_a_moments_limit_nor_a_collapse_is_a_capacity() {
        let mut capacity = Capacity::default();
        run(&mut capacity, 3600, (50.0, 400.0, 0.0), false);
        run(&mut capacity, 3, (50.0, 100.0, 0.0), true);
        run(&mut capacity, 10, (50.0, 400.0, 0.0), false);
        run(&mut capacity, 60, (5.0, 10.0, 300.0), true);
        assert_eq!(capacity.status().capacity_per_second, None);
    }

    #[test]
    fn a_limit_that_is_still_searching_shows_nothing_and_a_figure_that_is_outgrown_goes() {
        let mut capacity = Capacity::default();
        for limit in [20.0, 16.0, 13.0, 11.0, 9.0, 11.0, 13.0, 16.0] {
            let output = Output {
                answers: 3.0 * limit,
                work: limit,
                ..Output::default()
            };
            capacity.observe(output, Some(limit), Timestamp::UNIX_EPOCH);
        }
        assert_eq!(capacity.status().capacity_per_second, None);
        run(&mut capacity, 20, (150.0, 500.0, 0.0), true);
        run(&mut capacity, 20, (400.0, 0.0, 0.0), false);
        let status = capacity.status();
        assert_eq!(
            (status.capacity_per_second, status.core_could_grow),
            (Some(650.0), None)
        );
        run(&mut capacity, 20, (300.0, 1000.0, 0.0), false);
        assert_eq!(capacity.status().capacity_per_second, None);
    }

    #[test]
    fn use_and_growth_are_in_work_and_an_experiments_dip_is_ignored() {
        let mut capacity = Capacity::default();
        run(&mut capacity, 10, (150.0, 500.0, 0.0), true);
        run(&mut capacity, 2, (150.0, 100.0, 0.0), true);
        run(&mut capacity, 60, (50.0, 500.0, 0.0), false);
        let status = capacity.status();
        assert_eq!(status.capacity_per_second, Some(650.0));
        assert!((status.capacity_in_use.unwrap() - 0.5).abs() < 0.001);
        assert!((status.core_could_grow.unwrap() - 4.0).abs() < 0.001);
    }
}
