//! Paces the auxiliary requests of one worker that has fallen behind, so that its core requests
//! get the CPU. They wait instead of being refused at once, since a client that is refused asks
//! again, and refusing costs the CPU that is short.

use std::collections::VecDeque;

use super::meter::Meter;
use super::pacing::{Pacer, Tuning};
use super::{Cause, MAX_QUEUED, RANKS, Rank, Seconds, Signal};

/// The scheduling delay that a swamped worker is held to.
const MAX_DELAY: Seconds = 0.010;
/// Below this many auxiliary requests a second, they are not what delays a worker.
const SWAMPING_RATE: f64 = 100.0;
/// How long a request waits for its turn.
const PATIENCE: Seconds = 0.25;
const TUNING: Tuning = Tuning {
    patience: 1.2,
    interval: 0.09,
    burst: 0.01,
    floor: SWAMPING_RATE,
    gain: 0.1,
    rise: 0.02,
};

/// One worker's pace, and a `T` for each request that waits.
#[derive(Debug)]
pub struct Swamp<T> {
    pacer: Pacer,
    admitted: Meter,
    /// For each rank, the oldest first.
    waiting: [VecDeque<(T, Seconds)>; RANKS],
}

impl<T> Default for Swamp<T> {
    fn default() -> Self {
        Self {
            pacer: Pacer::new(TUNING),
            admitted: Meter::default(),
            waiting: Default::default(),
        }
    }
}

impl<T> Swamp<T> {
    /// Lets a request in, or says why not.
    pub fn enter(&mut self, rank: Rank, now: Seconds) -> Result<(), Cause> {
        if rank != Rank::Core {
            self.pacer.check(rank, now)?;
            self.pacer.charge(rank, now);
            self.admitted.add(1.0, now);
        }
        Ok(())
    }

    /// Keeps a request that could not enter, unless too many wait.
    pub fn wait(&mut self, rank: Rank, waiter: T, now: Seconds) {
        let line = &mut self.waiting[rank as usize];
        if line.len() < MAX_QUEUED as usize {
            line.push_back((waiter, now));
        }
    }

    /// Hands `admit` the requests whose turn it is, the newest first, and drops those that have
    /// waited too long. Says whether any still wait.
    pub fn turn(&mut self, mut admit: impl FnMut(T), now: Seconds) -> bool {
        for rank in Rank::AUXILIARY.into_iter().rev() {
            while !self.waiting[rank as usize].is_empty() && self.enter(rank, now).is_ok() {
                if let Some((waiter, _)) = self.waiting[rank as usize].pop_back() {
                    admit(waiter);
                }
            }
            let line = &mut self.waiting[rank as usize];
            line.drain(..line.partition_point(|(_, came)| now - came > PATIENCE));
        }
        self.waiting.iter().any(|line| !line.is_empty())
    }

    /// Takes in how long ready tasks wait for the worker, and whether it is short of CPU. A delay
    /// with CPU to spare, or with little to shed, is not for shedding to cure.
    pub fn observe(&mut self, delay: Seconds, short_of_cpu: bool, now: Seconds) {
        let admitted = self.admitted.current(now);
        if self.pacer.cause().is_some() || (short_of_cpu && admitted > SWAMPING_RATE) {
            let reading = Cause::new(Signal::SchedulingDelay, delay, MAX_DELAY);
            self.pacer.observe(reading, admitted, now);
        } else {
            self.pacer.release();
        }
    }

    /// The scheduling delay, while it is holding requests back.
    pub fn cause(&self, now: Seconds) -> Option<Cause> {
        self.pacer.cause().filter(|_| self.pacer.is_holding(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The requests of each rank that get in during the last of `seconds`, when each asks a
    /// thousand times a second.
    fn admitted(delay: Seconds, short_of_cpu: bool, seconds: u32) -> [u32; RANKS] {
        let (mut swamp, mut counts) = (Swamp::default(), [0; RANKS]);
        for step in 0..seconds * 1000 {
            let now = f64::from(step) / 1000.0;
            if step % 1000 == 0 {
                counts = [0; RANKS];
            }
            swamp.observe(delay, short_of_cpu, now);
            for rank in [Rank::Low, Rank::High, Rank::Core] {
                match swamp.enter(rank, now) {
                    Ok(()) => counts[rank as usize] += 1,
                    Err(_) => swamp.wait(rank, rank, now),
                }
            }
            swamp.turn(|rank| counts[rank as usize] += 1, now);
        }
        counts
    }

    #[test]
    fn a_worker_that_is_behind_slows_its_lowest_priority_first() {
        let [low, _, high, _, core] = admitted(0.1, true, 8);
        assert!(low < 10 && (90..200).contains(&high), "{low} {high}");
        assert_eq!(core, 1000);
    }

    #[test]
    fn a_delay_with_cpu_to_spare_holds_nothing_back() {
        assert_eq!(admitted(0.1, false, 8), [1000, 0, 1000, 0, 1000]);
        assert_eq!(admitted(0.005, true, 8), [1000, 0, 1000, 0, 1000]);
    }
}
