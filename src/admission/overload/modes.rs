//! Finds out whether an endpoint has two kinds of answer, such as cache hits and misses.

use std::collections::VecDeque;

use super::Seconds;
use super::stats::Mean;

/// The answers that are searched: enough to show a kind that one answer in fifty has.
const REMEMBERED: usize = 300;
/// A search sorts them, so it waits for this many new answers and this much time.
const SEARCH_ANSWERS: u32 = 8;
const SEARCH_INTERVAL: Seconds = 0.05;
/// Two kinds are this many of their deviations apart, and at least a factor of 4.5 (e^1.5).
const DEVIATIONS_APART: f64 = 3.0;
const LEVELS_APART: f64 = 1.5;
/// They change places at least this often, and this share of the times that a shuffle would.
const MIN_TURNS: f64 = 8.0;
const SHUFFLED: f64 = 0.6;
/// Answers slower than this level, 2.7 s, hang or are long polls. They are never learned as a kind.
const SLOWEST: f64 = 1.0;
/// Only an answer this far from the mean makes a search worth its cost.
const FAR: f64 = 0.6 * LEVELS_APART;

/// The last answers: when each call began, and its level.
#[derive(Clone, Debug, Default)]
pub(super) struct Modes {
    answers: VecDeque<(Seconds, f64)>,
    /// Answers since the last search, and whether any was far from the mean.
    fresh: u32,
    outlier: bool,
    searched_at: Seconds,
}

impl Modes {
    /// Takes in an answer that is `stretch` from the mean of all. Returns the quick and the slow
    /// kind, if there turn out to be two.
    pub(super) fn add(
        &mut self,
        started: Seconds,
        level: f64,
        stretch: f64,
        now: Seconds,
    ) -> Option<(Mean, Mean)> {
        if self.answers.len() == REMEMBERED {
            self.answers.pop_front();
        }
        self.answers.push_back((started, level));
        self.fresh = self.fresh.saturating_add(1);
        self.outlier |= stretch.abs() > FAR;
        if !self.outlier || self.fresh < SEARCH_ANSWERS || now - self.searched_at < SEARCH_INTERVAL
        {
            return None;
        }
        (self.fresh, self.outlier, self.searched_at) = (0, false, now);
        self.split()
    }

    /// Otsu's split, which has the most variance between its sides, if it passes a runs test. Hits
    /// and misses alternate at random, where a spell of queueing makes one long run.
    fn split(&self) -> Option<(Mean, Mean)> {
        let mut levels: Vec<_> = self.answers.iter().map(|(_, level)| *level).collect();
        levels.sort_unstable_by(f64::total_cmp);
        let (all, total) = (levels.len() as f64, levels.iter().sum::<f64>());
        let (mut below, mut best) = (0.0, (0.0, 0));
        for at in 1..levels.len() {
            below += levels[at - 1];
            let (some, others) = (at as f64, all - at as f64);
            let between = some * others * (below / some - (total - below) / others).powi(2);
            if between > best.0 {
                best = (between, at);
            }
        }
        let [quick, slow] = [&levels[..best.1], &levels[best.1..]].map(|side| {
            let mut mean = Mean::default();
            for level in side {
                mean.add(*level);
            }
            mean
        });
        let apart = DEVIATIONS_APART * (quick.variance.sqrt() + slow.variance.sqrt());
        if slow.value > SLOWEST || slow.value - quick.value < apart.max(LEVELS_APART) {
            return None;
        }
        let mut in_order = Vec::from(self.answers.clone());
        in_order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let is_quick = |answer: &(Seconds, f64)| answer.1 < levels[best.1];
        let turns = in_order.chunk_by(|a, b| is_quick(a) == is_quick(b)).count() as f64 - 1.0;
        let in_a_shuffle = 2.0 * quick.count * slow.count / all;
        (turns >= MIN_TURNS.max(SHUFFLED * in_a_shuffle)).then_some((quick, slow))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(mut is_slow: impl FnMut(u32) -> bool) -> Option<(Mean, Mean)> {
        let mut modes = Modes::default();
        (0..600).find_map(|call| {
            let (level, now) = (
                if is_slow(call) { -2.0 } else { -6.0 },
                f64::from(call) / 100.0,
            );
            modes.add(now, level + f64::from(call % 5) / 20.0, level + 5.0, now)
        })
    }

    #[test]
    fn hits_and_misses_are_two_kinds() {
        let mut random = fastrand::Rng::with_seed(1);
        let (quick, slow) = search(|_| random.f64() < 0.1).unwrap();
        assert!((quick.value + 5.9).abs() < 0.1 && (slow.value + 1.9).abs() < 0.1);
    }

    #[test]
    fn spells_of_queueing_are_not() {
        assert!(search(|call| call % 100 > 70).is_none());
    }
}
