//! Sheds an upstream's auxiliary traffic while the utilisation that it reports stays too high.

use std::net::SocketAddr;

use super::meter::Meter;
use super::pacing::{Pacer, Tuning};
use super::{Cause, NEVER, Rank, Seconds, Signal};

/// A report older than this is ignored.
pub const STALE_AFTER: Seconds = 5.0;
/// The most servers of one upstream whose reports are kept.
const MAX_REPORTERS: usize = 256;

/// Services average their utilisation over a second or more, so steps are slow. The floor keeps
/// reports coming on an upstream that has no core traffic.
const TUNING: Tuning = Tuning {
    patience: 2.0,
    interval: 0.5,
    burst: 0.25,
    floor: 1.0,
    gain: 0.5,
    rise: 0.5,
};
/// Reports are averaged this often.
const REVIEW: Seconds = 0.1;

/// Where a report of utilisation comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reporter {
    /// A server's response header.
    Server(SocketAddr),
    /// The upstream's metrics endpoint.
    Scrape,
}

/// An upstream's reports of its own load.
#[derive(Debug)]
pub struct Utilization {
    maximum: f64,
    reports: Vec<(Reporter, f64, Seconds)>,
    /// Whether one has come since they were last looked at, and when that was.
    unreviewed: bool,
    reviewed_at: Seconds,
    admitted: Meter,
    pacer: Pacer,
}

impl Default for Utilization {
    fn default() -> Self {
        Self {
            maximum: 0.9,
            reports: Vec::new(),
            unreviewed: false,
            reviewed_at: NEVER,
            admitted: Meter::default(),
            pacer: Pacer::new(TUNING),
        }
    }
}

impl Utilization {
    /// The mean over servers, or the scraped figure if that is higher. One hot server among cool
    /// ones is a matter for balancing.
    pub(super) fn value(&self, now: Seconds) -> Option<f64> {
        let (mut scraped, mut sum, mut servers) = (None, 0.0, 0_u32);
        for (reporter, value, at) in &self.reports {
            match reporter {
                _ if now - at > STALE_AFTER => {}
                Reporter::Scrape => scraped = Some(*value),
                Reporter::Server(_) => (sum, servers) = (sum + value, servers + 1),
            }
        }
        let mean = (servers > 0).then(|| sum / f64::from(servers));
        mean.into_iter().chain(scraped).reduce(f64::max)
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.pacer.cause().is_some()
    }

    pub(super) fn check(&mut self, rank: Rank, now: Seconds) -> Result<(), Cause> {
        self.pacer.check(rank, now)
    }

    pub(super) fn charge(&mut self, rank: Rank, now: Seconds) {
        if rank != Rank::Core && !self.reports.is_empty() {
            self.admitted.add(1.0, now);
            self.pacer.charge(rank, now);
        }
    }

    pub(super) fn review(&mut self, now: Seconds) {
        if now - self.reviewed_at < REVIEW {
            return;
        }
        let news = std::mem::take(&mut self.unreviewed);
        if now - self.reviewed_at > STALE_AFTER {
            self.pacer.release();
        }
        self.reviewed_at = now;
        self.reports.retain(|(.., at)| now - at <= STALE_AFTER);
        match self.value(now) {
            None => self.pacer.release(),
            // Only a new report moves the rate, so one that is going stale cuts nothing.
            Some(value) if news => {
                let reading = Cause {
                    signal: Signal::Utilization,
                    value,
                    baseline: self.maximum,
                };
                self.pacer.observe(reading, self.admitted.current(now), now);
            }
            Some(_) => {}
        }
    }

    /// Sets the utilisation above which auxiliary traffic is shed.
    pub fn set_maximum(&mut self, maximum: f64) {
        self.maximum = maximum;
    }

    /// Takes in a report. `None`, for one that could not be read, withdraws the reporter's last.
    pub fn report(&mut self, from: Reporter, value: Option<f64>, now: Seconds) {
        let known = self.reports.iter().position(|(other, ..)| *other == from);
        match (known, value) {
            (Some(index), Some(value)) => self.reports[index] = (from, value, now),
            (Some(index), None) => drop(self.reports.swap_remove(index)),
            (None, Some(value)) if self.reports.len() < MAX_REPORTERS => {
                self.reports.push((from, value, now));
            }
            (None, _) => {}
        }
        self.unreviewed = true;
        self.review(now);
    }
}
