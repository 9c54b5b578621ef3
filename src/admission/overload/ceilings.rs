//! What covers the whole replica: the operator's five ceilings.

use super::episodes::QUIET;
use super::meter::{Meter, MeterTotals};
use super::pacing::{Pacer, Tuning};
use super::throttle::Throttle;
use super::{Cause, NEVER, RANKS, Rank, Seconds, Signal};

/// All auxiliary traffic is shed at this much above the load ceiling. The load average trails by
/// a minute, so a rule that waited for it to respond would swing between all and nothing.
const LOAD_BAND: f64 = 0.25;

const CPU: Tuning = Tuning {
    patience: 0.0,
    interval: 0.2,
    burst: 0.05,
    floor: 0.0,
    gain: 0.5,
    rise: 0.5,
};
const RESPONSE_TIME: Tuning = Tuning {
    patience: 0.0,
    interval: 0.25,
    burst: 0.25,
    floor: 1.0,
    gain: 0.15,
    rise: 0.1,
};
/// A higher priority's peak is replaced by a lower one after this long.
const PEAK_REPLACED: Seconds = 2.0;
/// It is forgotten after this long.
const PEAK_FORGOTTEN: Seconds = 3.0;
/// Room is kept for it only for this long after a refusal.
const ROOM_KEPT: Seconds = 1.0;
/// The load is read this often, so its throttle needs no longer burst.
const LOAD_BURST: Seconds = 0.25;

/// The way into the replica, which every call of every upstream passes.
pub trait Gate {
    /// Lets a call in and counts it, or says why not. Core always gets in.
    fn enter(&mut self, rank: Rank, now: Seconds) -> Result<(), Barred>;
    /// A call that was let in has ended.
    fn leave(&mut self, rank: Rank);
}

/// Why a request cannot start.
#[derive(Clone, Copy, Debug)]
pub enum Barred {
    /// It should wait: refusing it would use the CPU that is short.
    Wait(Cause),
    /// It is refused.
    Refuse(Cause),
}

impl Barred {
    pub(super) fn cause(self) -> Cause {
        let (Self::Wait(cause) | Self::Refuse(cause)) = self;
        cause
    }
}

/// The operator's ceilings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Maxima {
    /// The share of CPU in use.
    pub cpu: Option<f64>,
    /// The load average per core.
    pub load: Option<f64>,
    /// The mean response time.
    pub response_time: Option<Seconds>,
    /// Calls in flight.
    pub in_flight: Option<u32>,
    /// Calls started a second.
    pub rps: Option<u32>,
}

/// The state behind the replica's [`Gate`].
#[derive(Debug)]
pub struct Ceilings {
    maxima: Maxima,
    cpu: Pacer,
    response_time: Pacer,
    load: Option<(Throttle, Cause)>,
    rps: Option<Throttle>,
    crowd: Crowd,
    /// Auxiliary requests that reach the load ceiling, a second.
    offered: Meter,
    last_second: MeterTotals,
}

/// Keeps room under the in-flight ceiling for the priorities that matter more.
#[derive(Debug)]
struct Crowd {
    /// For each rank that others come before, the recent peak of calls in flight above them, and when it was.
    peaks: [(u32, Seconds); RANKS - 2],
    refused_at: Seconds,
}

impl Crowd {
    fn allows(&mut self, rank: Rank, in_flight: [u32; RANKS], ceiling: u32, now: Seconds) -> bool {
        let above = |rank: usize| in_flight[rank + 1..].iter().sum::<u32>();
        for (lower, peak) in self.peaks.iter_mut().enumerate().take(rank as usize) {
            if above(lower) + 1 >= peak.0 || now - peak.1 > PEAK_REPLACED {
                *peak = ((above(lower) + 1).max(peak.0.saturating_sub(1)), now);
            }
        }
        let reserved = match self.peaks.get(rank as usize) {
            Some((peak, at)) if now - at < PEAK_FORGOTTEN && now - self.refused_at < ROOM_KEPT => {
                (peak + 1).saturating_sub(above(rank as usize))
            }
            _ => 0,
        };
        let allowed = in_flight.iter().sum::<u32>() + reserved < ceiling;
        if !allowed {
            self.refused_at = now;
        }
        allowed
    }
}

impl Default for Ceilings {
    fn default() -> Self {
        Self {
            maxima: Maxima::default(),
            cpu: Pacer::new(CPU),
            response_time: Pacer::new(RESPONSE_TIME),
            load: None,
            rps: None,
            crowd: Crowd {
                peaks: [(0, NEVER); RANKS - 2],
                refused_at: NEVER,
            },
            offered: Meter::default(),
            last_second: MeterTotals::default(),
        }
    }
}

impl Ceilings {
    /// Applies the policy's ceilings. One that has not changed keeps its state.
    pub fn configure(&mut self, maxima: Maxima, now: Seconds) {
        let old = std::mem::replace(&mut self.maxima, maxima);
        if old.cpu != maxima.cpu {
            self.cpu.release();
        }
        if old.response_time != maxima.response_time {
            self.response_time.release();
        }
        if old.load != maxima.load {
            self.load = None;
        }
        if old.rps != maxima.rps {
            self.rps = maxima.rps.map(|rps| Throttle::new(rps.into(), 1.0, now));
        }
    }

    /// The ceilings in force.
    pub fn maxima(&self) -> Maxima {
        self.maxima
    }

    /// Whether [`Ceilings::admit`] would let everything in and count nothing, and can be skipped.
    pub fn is_open(&self) -> bool {
        self.maxima.in_flight.is_none()
            && self.rps.is_none()
            && self.maxima.load.is_none()
            && [&self.cpu, &self.response_time]
                .iter()
                .all(|pacer| pacer.cause().is_none())
    }

    /// Decides on a call, given those in flight by rank.
    pub fn admit(
        &mut self,
        rank: Rank,
        in_flight: [u32; RANKS],
        now: Seconds,
    ) -> Result<(), Barred> {
        if rank != Rank::Core {
            self.cpu.check(rank, now).map_err(Barred::Wait)?;
            self.check(rank, in_flight, now).map_err(Barred::Refuse)?;
            for pacer in [&mut self.cpu, &mut self.response_time] {
                pacer.charge(rank, now);
            }
            if let Some((throttle, _)) = &mut self.load {
                throttle.take(1.0, now);
            }
        }
        if let Some(throttle) = &mut self.rps {
            throttle.take(1.0, now);
        }
        Ok(())
    }

    fn check(&mut self, rank: Rank, in_flight: [u32; RANKS], now: Seconds) -> Result<(), Cause> {
        if let Some(ceiling) = self.maxima.in_flight
            && !self.crowd.allows(rank, in_flight, ceiling, now)
        {
            let total = in_flight.iter().sum::<u32>();
            return Err(Cause::new(
                Signal::InFlightCeiling,
                total.into(),
                ceiling.into(),
            ));
        }
        if let Some(throttle) = &mut self.rps
            && !throttle.allows(rank, 1.0, now)
        {
            let rate = self.last_second.started.into();
            return Err(Cause::new(Signal::RpsCeiling, rate, throttle.rate()));
        }
        self.response_time.check(rank, now)?;
        self.offered.add(1.0, now);
        let Some((throttle, cause)) = &mut self.load else {
            return Ok(());
        };
        throttle.allows(rank, 1.0, now).then_some(()).ok_or(*cause)
    }

    /// Takes in the traffic of the last second.
    pub fn observe_traffic(&mut self, last_second: MeterTotals, now: Seconds) {
        self.last_second = last_second;
        if let Some(ceiling) = self.maxima.response_time {
            let time = last_second.response_time().unwrap_or(0.0);
            let reading = Cause::new(Signal::RtCeiling, time, ceiling);
            self.response_time
                .observe(reading, last_second.auxiliary.into(), now);
        }
    }

    /// Takes in the host's CPU share and load per core. One that is not known sheds nothing.
    pub fn observe_host(&mut self, cpu: Option<f64>, load: Option<f64>, now: Seconds) {
        match cpu.zip(self.maxima.cpu) {
            Some((cpu, ceiling)) => {
                let reading = Cause::new(Signal::CpuCeiling, cpu, ceiling);
                self.cpu
                    .observe(reading, self.last_second.auxiliary.into(), now);
            }
            None => self.cpu.release(),
        }
        let over = load.zip(self.maxima.load);
        self.load = over
            .filter(|(load, ceiling)| load > ceiling)
            .map(|(load, ceiling)| {
                let share = (1.0 - (load / ceiling - 1.0) / LOAD_BAND).max(0.0);
                let rate = share * self.offered.current(now);
                let old = self.load.take().map(|(throttle, _)| throttle);
                let mut throttle = old.unwrap_or_else(|| Throttle::new(rate, LOAD_BURST, now));
                throttle.set_rate(rate, now);
                (throttle, Cause::new(Signal::LoadCeiling, load, ceiling))
            });
    }

    /// Whether the ceiling on `signal` has held a request back in the last two seconds.
    pub fn is_shedding(&self, signal: Signal, now: Seconds) -> bool {
        let refusing = |throttle: &Throttle| now - throttle.refused_at < QUIET;
        match signal {
            Signal::CpuCeiling => self.cpu.is_holding(now),
            Signal::RtCeiling => self.response_time.is_holding(now),
            Signal::LoadCeiling => self.load.as_ref().is_some_and(|(load, _)| refusing(load)),
            Signal::RpsCeiling => self.rps.as_ref().is_some_and(refusing),
            Signal::InFlightCeiling => now - self.crowd.refused_at < QUIET,
            Signal::ResponseTime
            | Signal::CoreResponseTime
            | Signal::CoreElsewhere
            | Signal::FullQueue
            | Signal::Overdue
            | Signal::LongCalls
            | Signal::FallbackRamp
            | Signal::Utilization
            | Signal::SchedulingDelay => false,
        }
    }
}
