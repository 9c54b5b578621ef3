use std::time::Duration;

use super::Verdict::{Abandoned, Failing, Hanging, Healthy, Idle, Slow};
use super::*;

/// What becomes of a request, after so many seconds.
#[derive(Clone, Copy)]
enum Fate {
    Served(Seconds),
    Failed(Seconds),
    Left(Seconds),
}

const QUICK: Fate = Fate::Served(0.1);
const HUNG: Fate = Fate::Served(f64::INFINITY);

#[derive(Default)]
struct Route {
    judge: Judge,
    now: Seconds,
    sent: u32,
    open: Vec<(Seconds, Fate)>,
}

impl Route {
    /// One that has been quick for a while, at 20 requests a second.
    fn quick_for(seconds: u32) -> Self {
        let mut route = Self::default();
        assert_eq!(
            route.run(seconds, 20, |_| QUICK),
            vec![Healthy; seconds as usize]
        );
        route
    }

    /// The verdict after each second, in which `rate` requests meet the `fate` of their number.
    fn run(&mut self, seconds: u32, rate: u32, mut fate: impl FnMut(u32) -> Fate) -> Vec<Verdict> {
        let second = |_| {
            for place in 0..rate {
                self.sent += 1;
                let began = self.now + f64::from(place) / f64::from(rate);
                self.open.push((began, fate(self.sent)));
            }
            self.now += 1.0;
            self.review()
        };
        (0..seconds).map(second).collect()
    }

    fn review(&mut self) -> Verdict {
        let (mut ended, now) = (Activity::default(), self.now);
        self.open.retain(|&(began, fate)| {
            let (count, time) = match fate {
                Fate::Served(time) => (&mut ended.outcomes.served, time),
                Fate::Failed(time) => (&mut ended.outcomes.failed, time),
                Fate::Left(time) => (&mut ended.outcomes.abandoned, time),
            };
            if began + time <= now {
                *count += 1;
                ended.latencies.record(Duration::from_secs_f64(time));
            }
            began + time > now
        });
        let waits: Vec<_> = self.open.iter().map(|(began, _)| now - began).collect();
        let evidence = Evidence {
            ended: (ended.outcomes.total() > 0).then_some(&ended),
            waits: &waits,
            over_capacity: false,
        };
        self.judge.review(evidence, now);
        self.judge.latest().verdict
    }
}

/// Checks that the verdict is `wanted` from `second` on.
#[track_caller]
fn is_from(verdicts: &[Verdict], second: usize, wanted: Verdict) {
    let later = &verdicts[second - 1..];
    assert!(later.iter().all(|it| *it == wanted), "{verdicts:?}");
}

#[test]
fn payments_that_hang_are_hanging_and_still_arriving() {
    let mut route = Route::quick_for(10);
    is_from(&route.run(24, 20, |_| HUNG), 3, Hanging);
    let latest = route.judge.latest();
    assert_eq!((latest.arriving.round(), latest.waiting), (20.0, 480));
}

#[test]
fn a_hang_shows_without_a_history_among_quick_calls_and_when_every_client_is_stuck() {
    is_from(&Route::default().run(90, 1, |_| HUNG), 6, Hanging);
    let fifth = |number| if number % 5 == 0 { HUNG } else { QUICK };
    is_from(&Route::quick_for(10).run(90, 20, fifth), 4, Hanging);

    let mut route = Route::default();
    route.run(10, 1000, |_| Fate::Served(0.0001));
    route.run(1, 4, |_| HUNG);
    is_from(&route.run(90, 0, |_| QUICK), 2, Hanging);
}

#[test]
fn clients_that_leave_are_not_served() {
    let mut route = Route::quick_for(100);
    is_from(&route.run(30, 20, |_| Fate::Left(1.0)), 5, Abandoned);
    is_from(&route.run(20, 20, |_| QUICK), 7, Healthy);
}

#[test]
fn a_few_stuck_clients_that_give_up_together_are_not_slow_answers() {
    let mut route = Route::quick_for(60);
    let mut verdicts = Vec::new();
    // Ten clients, each with one call at a time and 20 s of patience.
    for _ in 0..2 {
        verdicts.extend(route.run(1, 10, |_| Fate::Left(20.0)));
        verdicts.extend(route.run(20, 0, |_| QUICK));
    }
    let is_true = |it: &Verdict| matches!(it, Hanging | Abandoned);
    assert!(verdicts[3..].iter().all(is_true), "{verdicts:?}");
    assert!(verdicts.contains(&Abandoned), "{verdicts:?}");
    is_from(&route.run(20, 20, |_| QUICK), 6, Healthy);
}

#[test]
fn a_slow_hour_does_not_become_the_usual_speed_however_short_the_history() {
    for history in [2, 600] {
        let mut route = Route::quick_for(history);
        is_from(&route.run(3600, 20, |_| Fate::Served(1.5)), 5, Slow);
        let why = route.judge.latest().why.as_deref();
        assert_eq!(why, Some("its answers take 1.4 s, and usually 106 ms"));
        is_from(&route.run(20, 20, |_| QUICK), 7, Healthy);
    }
}

#[test]
fn a_route_that_stays_slower_for_six_hours_has_changed() {
    let verdicts = Route::quick_for(60).run(6 * 3600 + 60, 2, |_| Fate::Served(0.5));
    is_from(&verdicts[..6 * 3600], 20, Slow);
    is_from(&verdicts, 6 * 3600 + 30, Healthy);
}

#[test]
fn slow_payments_show_among_a_routes_quick_calls() {
    let mix = |payment| move |number| Fate::Served(if number % 4 == 0 { payment } else { 0.005 });
    let mut route = Route::default();
    is_from(&route.run(600, 20, mix(0.1)), 1, Healthy);
    is_from(&route.run(85, 20, mix(1.5)), 5, Slow);
}

#[test]
fn untidy_but_usual_traffic_is_healthy() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut fate = |_| match random.f64() {
        ..0.003 => Fate::Failed(0.1),
        ..0.013 => Fate::Left(0.05),
        ..0.1 => Fate::Served(30.0),
        ..0.55 => Fate::Served(0.003),
        _ => Fate::Served(0.2 + 0.4 * random.f64()),
    };
    // Until its first long poll has ended, the route seems to hang.
    is_from(&Route::default().run(3600, 40, &mut fate), 60, Healthy);
}

#[test]
fn calls_that_hang_until_their_clients_leave_go_on_hanging_and_a_late_stream_does_not() {
    let mut route = Route::quick_for(10);
    is_from(&route.run(100, 5, |_| Fate::Left(30.0)), 3, Hanging);

    let mut route = Route::default();
    route.run(1, 1, |_| HUNG);
    is_from(&route.run(70, 0, |_| QUICK), 5, Hanging);
    route.open.clear();
    assert_eq!(route.review(), Idle);
}

#[test]
fn one_failure_counts_only_while_nothing_is_served() {
    let once = |number| {
        if number == 30 {
            Fate::Failed(0.1)
        } else {
            QUICK
        }
    };
    is_from(&Route::default().run(90, 1, once), 1, Healthy);

    let mut route = Route::default();
    assert_eq!(route.run(1, 1, |_| Fate::Failed(0.1)), [Failing]);
    let verdicts = route.run(70, 0, |_| QUICK);
    is_from(&verdicts[..59], 1, Failing);
    is_from(&verdicts, 60, Idle);
}
