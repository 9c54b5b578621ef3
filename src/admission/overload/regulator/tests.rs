use super::*;
use crate::admission::overload::TICK;
use crate::admission::overload::experiment::Finding;

/// A regulator that got its limit at time 0, and that limit.
fn limited() -> (Regulator, Traffic, f64) {
    let (mut regulator, traffic) = (Regulator::new(1), Traffic::new(1));
    regulator.start(Cause::new(Signal::ResponseTime, 0.3, 0.1), &traffic, 0.0);
    let (limit, _) = regulator.limit().unwrap();
    (regulator, traffic, limit)
}

/// When the limit goes, if it makes requests wait until `pressed_until`.
fn lifted_at(pressed_until: Seconds) -> Seconds {
    let (mut regulator, mut traffic, _) = limited();
    let mut ticks = (0..100_000).map(|tick| f64::from(tick) * TICK);
    let lifted = ticks.find(|&now| {
        if now < pressed_until {
            regulator.press(now);
        }
        regulator.tick(&mut traffic, &Elsewhere::default(), now, now);
        regulator.limit().is_none()
    });
    lifted.unwrap()
}

/// Whether the baselines are in doubt after each of these findings of a clean experiment.
fn doubts(stretches: &[f64], together: bool) -> Vec<bool> {
    let (mut regulator, mut traffic, _) = limited();
    let conclude = |stretch: &f64| {
        let finding = Finding {
            clean: true,
            stretch: Some(*stretch),
            mean: *stretch,
            ..Finding::default()
        };
        let limited = regulator.limited.as_mut().unwrap();
        limited.together = together;
        limited.conclude(&finding, false, &mut traffic, 1.0);
        regulator.press(1.0);
        regulator.saturating_limit(1.0).is_none()
    };
    stretches.iter().map(conclude).collect()
}

#[test]
fn a_call_starts_unless_a_limit_is_reached() {
    assert!(Regulator::new(1).admits(Rank::Low, 100_000, 0.0));
    let (mut regulator, _, limit) = limited();
    for counted in 0..10 {
        let admits = regulator.admits(Rank::High, counted, 0.0);
        assert_eq!(admits, f64::from(counted) < limit);
    }
}

#[test]
fn a_first_limit_leaves_room_above_what_is_usual_and_less_in_proportion_on_a_large_service() {
    for usual in [0.0, 1.0, 20.0, 2000.0] {
        assert!(roomy(usual) >= HEADROOM * usual + SPARE);
    }
    assert!(roomy(2000.0) / 2000.0 < roomy(20.0) / 20.0);
}

#[test]
fn a_false_alarm_is_soon_forgotten_and_an_overload_is_remembered() {
    assert!(lifted_at(0.0) < 2.0);
    assert!(lifted_at(0.05) < 2.0);
    assert!((lifted_at(5.0) - 5.0 - LINGER).abs() < 0.1);
}

#[test]
fn other_upstreams_hear_of_an_overload_only_once_it_has_lasted() {
    let (mut regulator, traffic, _) = limited();
    for tenth in 0..40 {
        let (now, mut elsewhere) = (f64::from(tenth) / 10.0, Elsewhere::default());
        regulator.press(now);
        regulator.report(&traffic, &mut elsewhere, now);
        assert!(elsewhere.pressed);
        if (now - SURE).abs() > 0.2 {
            assert_eq!(elsewhere.overloaded, now > SURE, "{now}");
        }
    }
}

#[test]
fn a_small_rise_is_believed_only_when_all_replicas_have_seen_it_again() {
    assert_eq!(doubts(&[0.2, 0.2], true), [true, false]);
    assert_eq!(doubts(&[0.2, 0.2], false), [true, true]);
    assert_eq!(doubts(&[1.0, -0.2], false), [false, false]);
}
