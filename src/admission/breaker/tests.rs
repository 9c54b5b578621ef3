use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::admission::Outcome::{Abandoned, Failure, Success};
use crate::policy;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A route with a 10 s timeout, and all its transitions.
struct Bench {
    panel: Panel,
    changes: Vec<BreakerChange>,
}

impl Bench {
    fn new(yaml: &str) -> Self {
        let breakers: Vec<policy::Breaker> = serde_saphyr::from_str(&format!("[{yaml}]")).unwrap();
        let settings: Vec<_> = breakers.iter().map(policy::Breaker::settings).collect();
        Self {
            panel: Panel::new(&settings, ms(10_000), 7),
            changes: Vec::new(),
        }
    }

    fn admit(&mut self, at: u64) -> Result<Ticket, BreakerRefusal> {
        self.panel.admit(ms(at), |_, c| self.changes.push(c))
    }

    fn settle(&mut self, ticket: Ticket, outcome: Outcome, latency: u64, at: u64) {
        let changed = |_, change| self.changes.push(change);
        (self.panel).settle(ticket, outcome, ms(latency), ms(at), changed);
    }

    /// One call after another: `.` succeeds, `x` fails, `s` takes a second.
    fn calls(&mut self, at: u64, script: &str) -> BreakerState {
        for call in script.chars() {
            let ticket = self.admit(at).unwrap();
            let outcome = if call == 'x' { Failure } else { Success };
            self.settle(ticket, outcome, if call == 's' { 1000 } else { 1 }, at);
        }
        self.changes
            .last()
            .map_or(BreakerState::Closed, |last| last.to)
    }

    fn wait(&self) -> u64 {
        let (_, wait) = self.changes.last().unwrap().opening.unwrap();
        wait.as_millis().try_into().unwrap()
    }
}

#[test]
fn each_trigger_opens_on_the_last_call_and_not_before() {
    for (yaml, script) in [
        ("{ window: 4 calls, error_ratio: 50% }", "x....x.x"),
        ("{ min_calls: 4, error_ratio: 50% }", "xxx."),
        ("{ min_calls: 4, error_ratio: 50%, strict: true }", "..xxx"),
        (
            "{ min_calls: 3, error_ratio: 33.33333333333333%, strict: true }",
            "..xx",
        ),
        ("{ min_calls: 3, error_ratio: 66.666667% }", ".xx"),
        ("{ error_count: 3 }", "x.x.x"),
        ("{ error_count: 3, strict: true }", "xxxx"),
        ("{ error_count: 2, min_calls: 5 }", "xxxx."),
        ("{ min_calls: 2, slow_call: 999ms }", "xxxsss"),
        ("{ slow_call: 1s, min_calls: 1, error_count: 2 }", "sssxx"),
        ("{}", "xxxxxxxxxxxxxxxxxxxx"),
    ] {
        let mut bench = Bench::new(yaml);
        let (most, last) = script.split_at(script.len() - 1);
        assert_eq!(bench.calls(0, most), BreakerState::Closed, "{yaml}");
        assert_eq!(bench.calls(0, last), BreakerState::Open, "{yaml}");
    }
}

#[test]
fn a_sliding_window_forgets_by_steps_and_a_tumbling_one_all_at_once() {
    for (step, second_failure, state) in [
        ("1s", 12_999, BreakerState::Open),
        ("1s", 13_000, BreakerState::Closed),
        ("10s", 9_999, BreakerState::Open),
        ("10s", 10_000, BreakerState::Closed),
    ] {
        let mut bench = Bench::new(&format!("{{ window: 10s, step: {step}, error_count: 2 }}"));
        bench.calls(3_500, "x");
        assert_eq!(bench.calls(second_failure, "x"), state, "{step}");
    }
}

#[test]
fn an_explicit_wait_is_exact_and_only_the_probes_pass() {
    let mut bench = Bench::new("{ error_count: 1, open_for: 5s, probes: 2 }");
    bench.calls(0, "x");
    assert_eq!(bench.admit(4_999).unwrap_err().retry_after, ms(1));
    let probes = [bench.admit(5_000).unwrap(), bench.admit(5_000).unwrap()];
    assert_eq!(
        bench.admit(5_000).unwrap_err().state,
        BreakerState::HalfOpen
    );
    bench.settle(probes[0], Success, 1, 5_001);
    bench.settle(probes[1], Failure, 1, 5_001);
    assert_eq!(bench.wait(), 5_000);
    assert_eq!(bench.calls(10_001, &".".repeat(100)), BreakerState::Closed);
}

#[test]
fn an_inclusive_wait_refuses_at_its_last_instant() {
    let mut bench = Bench::new("{ error_count: 1, open_for: 5s, open_inclusive: true }");
    bench.calls(0, "x");
    assert!(bench.admit(5_000).is_err() && bench.admit(5_001).is_ok());
}

#[test]
fn an_idle_breaker_that_half_opens_by_itself_keeps_its_rhythm() {
    let keys = "error_count: 1, open_for: 1s, max_half_open_for: 2s, auto_half_open: true";
    // Waits of 1 s, 2 s and then 4 s, each followed by 2 s half-open.
    let yaml = format!("{{ {keys}, backoff: 2, max_open_for: 4s }}");
    let late = 7_000 + 6_000 * 1_000_000_000;
    for (at, admitted) in [
        (2_999, true),
        (3_000, false),
        (5_000, true),
        (10_999, false),
        (late + 3_999, false),
        (late + 4_000, true),
    ] {
        let mut bench = Bench::new(&yaml);
        bench.calls(0, "x");
        assert_eq!(bench.admit(at).is_ok(), admitted, "{at}");
        assert!(bench.changes.len() <= 3, "{at}");
    }
}

#[test]
fn a_breaker_that_closed_undecided_ignores_its_late_probe() {
    let mut bench = Bench::new(
        "{ error_count: 1, open_for: 1s, probes: 1, max_half_open_for: 2s, close_undecided: true }",
    );
    bench.calls(0, "x");
    let probe = bench.admit(1_000).unwrap();
    assert!(bench.admit(2_999).is_err());
    bench.settle(probe, Failure, 2_500, 3_500);
    assert_eq!(bench.calls(3_500, "."), BreakerState::Closed);
}

#[test]
fn the_default_wait_doubles_with_jitter_up_to_its_cap() {
    let mut bench = Bench::new("{}");
    bench.calls(0, &"x".repeat(20));
    let (mut now, mut exact) = (0, 0);
    for base in [2_000, 4_000, 8_000, 10_000, 10_000] {
        let wait = bench.wait();
        assert!(wait.abs_diff(base) <= base / 10 && wait <= 10_000, "{wait}");
        exact += u32::from(wait == base);
        now += wait + 1;
        bench.calls(now, "xxx");
    }
    assert!(exact < 5);
}

#[test]
fn traffic_ramps_up_after_closing_but_a_trickle_is_never_refused() {
    let recovered = || {
        let mut bench = Bench::new("{}");
        bench.calls(0, &"x".repeat(20));
        assert_eq!(bench.calls(3_000, "..."), BreakerState::Closed);
        bench
    };
    let mut busy = recovered();
    let mut admitted = |from: u64| {
        (from..from + 1000)
            .filter(|at| busy.admit(*at).is_ok())
            .count()
    };
    let seconds = [3_000, 4_000, 5_000, 6_000].map(&mut admitted);
    for (admitted, expected) in seconds.into_iter().zip([250, 550, 850, 1000]) {
        assert!(admitted.abs_diff(expected) <= 2, "{seconds:?}");
    }
    let mut quiet = recovered();
    assert!((30..70).all(|tenth| quiet.admit(tenth * 100).is_ok()));
}

#[test]
fn a_relapse_keeps_the_backoff_and_a_lasting_recovery_resets_it() {
    for (failing_again, wait) in [(7_000, 4_000), (60_000, 2_000)] {
        let mut bench = Bench::new("{ jitter: 0% }");
        bench.calls(0, &"x".repeat(20));
        bench.calls(3_000, "...");
        bench.calls(failing_again, &"x".repeat(20));
        assert_eq!(bench.wait(), wait);
    }
}

#[test]
fn a_result_from_before_a_transition_does_not_count_after_it() {
    let mut bench = Bench::new("{ error_count: 1, open_for: 1s, probes: 1 }");
    let old = [0; 3].map(|at| bench.admit(at).unwrap());
    bench.calls(0, "x");
    let probe = bench.admit(1_000).unwrap();
    bench.settle(old[0], Success, 1, 1_001);
    bench.panel.release(old[1]);
    assert_eq!(
        bench.admit(1_001).unwrap_err().state,
        BreakerState::HalfOpen
    );
    bench.settle(probe, Success, 1, 1_002);
    bench.settle(old[2], Failure, 1, 1_003);
    assert_eq!(bench.calls(1_004, "."), BreakerState::Closed);
}

#[test]
fn a_probe_that_is_abandoned_released_or_stuck_makes_room_for_another() {
    let mut bench = Bench::new("{ error_count: 1, open_for: 1s, probes: 1 }");
    bench.calls(0, "x");
    let abandoned = bench.admit(1_000).unwrap();
    bench.settle(abandoned, Abandoned, 1, 1_001);
    let released = bench.admit(1_002).unwrap();
    bench.panel.release(released);
    assert!(bench.admit(2_000).unwrap().probe);
    assert!(bench.admit(12_999).is_err());
    assert_eq!(bench.calls(13_000, "."), BreakerState::Closed);
}

#[test]
fn a_client_that_leaves_a_slow_call_is_evidence_of_slowness() {
    let mut bench = Bench::new("{ slow_call: 1s, min_calls: 1 }");
    for (latency, changes) in [(1_000, 0), (1_001, 1)] {
        let ticket = bench.admit(0).unwrap();
        bench.settle(ticket, Abandoned, latency, latency);
        assert_eq!(bench.changes.len(), changes);
    }
}

#[test]
fn a_half_open_time_limit_reopens_from_the_moment_it_ran_out() {
    let mut bench = Bench::new("{ error_count: 1, open_for: 1s, max_half_open_for: 2s }");
    bench.calls(0, "x");
    bench.calls(1_000, ".");
    assert_eq!(bench.admit(3_400).unwrap_err().retry_after, ms(600));
}

#[test]
fn a_refusal_by_one_breaker_spends_no_probe_of_another() {
    let mut bench = Bench::new(
        "{ error_count: 1, open_for: 1s, probes: 1 }, { error_count: 1, open_for: 5s, probes: 1 }",
    );
    bench.calls(0, "x");
    assert!(bench.admit(2_000).is_err());
    assert_eq!(bench.changes.len(), 2);
    assert_eq!(bench.calls(5_000, ".."), BreakerState::Closed);
}

#[test]
fn only_unchanged_breakers_inherit_their_state() {
    let mut old = Bench::new("{ error_count: 1, open_for: 9s }, { error_count: 1 }");
    old.calls(0, "x");
    let mut new = Bench::new("{ error_count: 2 }, { error_count: 1, open_for: 9s }");
    new.panel.inherit(&old.panel);
    let views = new.panel.view(ms(1), |_, _| {});
    assert_eq!(
        [views[0].state, views[1].state],
        [BreakerState::Closed, BreakerState::Open]
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_happened_a_healthy_service_gets_its_traffic_back(
        steps in prop::collection::vec((0..7_u8, 0..700_u64, any::<usize>()), 0..200),
    ) {
        let mut bench = Bench::new(
            "{ min_calls: 2 }, { window: 3 calls, slow_call: 1s, open_for: 1s, probes: 4, min_probes: 2 }",
        );
        let (mut now, mut out) = (0, Vec::new());
        for (action, gap, pick) in steps {
            now += gap;
            if action < 3 || out.is_empty() {
                out.extend(bench.admit(now));
                continue;
            }
            let ticket = out.swap_remove(pick % out.len());
            match action {
                3 => bench.panel.release(ticket),
                4 => bench.settle(ticket, Abandoned, gap * 3, now),
                5 => bench.settle(ticket, Success, gap * 3, now),
                _ => bench.settle(ticket, Failure, gap, now),
            }
        }
        // What is still out hangs for ever.
        for at in (now..now + 60_000).step_by(250) {
            if let Ok(ticket) = bench.admit(at) {
                bench.settle(ticket, Success, 1, at);
            }
        }
        for view in bench.panel.view(ms(now + 60_000), |_, _| {}) {
            prop_assert_eq!(view.state, BreakerState::Closed);
        }
    }
}
