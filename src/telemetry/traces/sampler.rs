//! Which requests become traces.
//!
//! At its start a request is sampled as `OTEL_TRACES_SAMPLER` says, and the upstream is told. At
//! its end one that went wrong may still be kept as an example. Every way in has a rate cap of its
//! own, so neither an overload nor a stranger can flood the collector or crowd out the rest.

use std::time::Duration;

use crate::reason::{FallbackKind, Reason};
use crate::telemetry::facts::{ClientOutcome, Facts};
use crate::telemetry::otlp::Env;
use crate::telemetry::rate_cap::RateCap;
use crate::telemetry::trace::TraceParent;

const TRACES_PER_SECOND: u32 = 100;
const EXAMPLES_PER_SECOND: u32 = 2;

/// Each reason with no fallback, with each fallback and in shadow; then a request that is
/// being deferred, whose reason is not told yet, and a client that left.
const VARIANTS: usize = FallbackKind::ALL.len() + 2;
const KINDS: usize = Reason::ALL.len() * VARIANTS + 2;

pub(super) struct Sampler {
    follows_caller: bool,
    ratio: f64,
    own: RateCap,
    /// For traces whose id or flag a caller chose.
    callers: RateCap,
    deliveries: RateCap,
    /// By class, and then by kind.
    examples: [[RateCap; KINDS]; 2],
}

impl Sampler {
    /// None if the environment says `always_off`.
    pub(super) fn new(env: &Env) -> anyhow::Result<Option<Self>> {
        let name = env
            .words("OTEL_TRACES_SAMPLER")
            .map(|words| words.join(","));
        let name = name.as_deref().unwrap_or("parentbased_always_on");
        let (follows_caller, ratio) = match name {
            "always_off" => return Ok(None),
            "always_on" => (false, 1.0),
            "parentbased_always_on" => (true, 1.0),
            "parentbased_always_off" => (true, 0.0),
            "traceidratio" | "parentbased_traceidratio" => {
                let fits = |ratio: &f64| (0.0..=1.0).contains(ratio);
                let ratio =
                    env.number("OTEL_TRACES_SAMPLER_ARG", "from 0 to 1, such as 0.01", fits)?;
                (name != "traceidratio", ratio.unwrap_or(1.0))
            }
            other => {
                tracing::warn!(
                    "OTEL_TRACES_SAMPLER {other:?} is not supported; using parentbased_always_on"
                );
                (true, 1.0)
            }
        };
        let rate = env.number(
            "CORELANE_TRACES_PER_SECOND",
            "a whole number above 0",
            |&n| n > 0,
        )?;
        let cap = || RateCap::per_second(rate.unwrap_or(TRACES_PER_SECOND));
        let examples = || std::array::from_fn(|_| RateCap::per_second(EXAMPLES_PER_SECOND));
        Ok(Some(Self {
            follows_caller,
            ratio,
            own: cap(),
            callers: cap(),
            deliveries: cap(),
            examples: [examples(), examples()],
        }))
    }

    pub(super) fn at_start(
        &self,
        trace: u128,
        caller: Option<TraceParent>,
        uptime: Duration,
    ) -> bool {
        match caller {
            Some(caller) if self.follows_caller => caller.sampled && self.callers.allows(uptime),
            Some(_) => self.is_in_ratio(trace) && self.callers.allows(uptime),
            None => self.is_in_ratio(trace) && self.own.allows(uptime),
        }
    }

    /// A delivery is traced if the request that it belongs to was.
    pub(super) fn at_delivery(
        &self,
        trace: u128,
        accepted: Option<TraceParent>,
        uptime: Duration,
    ) -> bool {
        let wanted = accepted.map_or_else(|| self.is_in_ratio(trace), |span| span.sampled);
        wanted && self.deliveries.allows(uptime)
    }

    pub(super) fn as_example(&self, core: bool, facts: Facts, uptime: Duration) -> bool {
        let kind = if let Some(reason) = facts.cause() {
            reason as usize * VARIANTS + facts.fallback.map_or(0, |kind| kind as usize + 2)
        } else if let Some(reason) = facts.would_refuse {
            reason as usize * VARIANTS + 1
        } else if facts.fallback.is_some() {
            KINDS - 2
        } else if facts.ending() == ClientOutcome::Abandoned {
            KINDS - 1
        } else {
            return false;
        };
        self.examples[usize::from(core)][kind].allows(uptime)
    }

    /// Judges by the id's low 64 bits, so that replicas agree.
    fn is_in_ratio(&self, trace: u128) -> bool {
        let top_bits = u32::try_from(trace << 64 >> 96).unwrap_or(u32::MAX);
        f64::from(top_bits) < self.ratio * 2f64.powi(32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::otlp::tests::env;

    const NOW: Duration = Duration::from_secs(7);

    fn sampler(words: &str) -> Sampler {
        Sampler::new(&env(words)).unwrap().unwrap()
    }

    fn caller(sampled: bool) -> TraceParent {
        TraceParent {
            trace: 1,
            span: 1,
            sampled,
            random: false,
        }
    }

    #[test]
    fn a_stranger_is_capped_and_does_not_crowd_out_our_own_samples() {
        let sampler = sampler("");
        let flood = (0..5000).filter(|_| sampler.at_start(1, Some(caller(true)), NOW));
        assert_eq!(flood.count(), 100);
        assert!(sampler.at_start(2, None, NOW));
    }

    #[test]
    fn only_a_parent_based_sampler_obeys_the_caller() {
        assert!(!sampler("").at_start(1, Some(caller(false)), NOW));
        assert!(sampler("OTEL_TRACES_SAMPLER=always_on").at_start(1, Some(caller(false)), NOW));
    }

    #[test]
    fn the_ratio_is_met() {
        let sampler = sampler("OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=0.01");
        let mut ids = fastrand::Rng::with_seed(1);
        let kept = (0..100_000).filter(|_| sampler.is_in_ratio(ids.u128(..)));
        assert!((900..1100).contains(&kept.count()));
    }

    #[test]
    fn a_flood_of_one_kind_leaves_room_for_every_other() {
        let sampler = sampler("");
        for core in [false, true] {
            for reason in Reason::ALL {
                for fallback in FallbackKind::ALL.map(Some).into_iter().chain([None]) {
                    let facts = Facts {
                        reason: Some(reason),
                        fallback,
                        ..Facts::default()
                    };
                    let kept = (0..50).filter(|_| sampler.as_example(core, facts, NOW));
                    assert_eq!(kept.count(), 2, "{facts:?}");
                }
            }
        }
    }

    #[test]
    fn a_ratio_written_as_a_percentage_is_an_error() {
        let env = env("OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=10%");
        let error = Sampler::new(&env).err().unwrap().to_string();
        assert!(
            error.starts_with("OTEL_TRACES_SAMPLER_ARG is \"10%\""),
            "{error}"
        );
    }
}
