use super::super::stats::Reading;
use super::*;

/// Steers for 20 s against a service whose calls take `time` with so many in flight. If `flooded`,
/// there are always as many as the limit allows, and otherwise five.
fn steered(first: f64, flooded: bool, time: impl Fn(f64) -> Seconds) -> Limit {
    let mut limit = Limit::new(first, 10.0, 0.0);
    for tick in 1..2000 {
        let now = f64::from(tick) / 100.0;
        let crowd =
            (1..1000).find(|calls| f64::from(*calls) >= if flooded { limit.value() } else { 5.0 });
        let crowd = crowd.unwrap();
        if flooded {
            limit.hold(Rank::Low, now);
        }
        let reading = Reading::of_100_ms_endpoint(time(crowd.into()));
        limit.sample(Some(Samples::of(&reading)), crowd);
        let conditions = Conditions {
            upstream: 1,
            core: &[],
            counted: crowd,
            core_calls: 0,
            steady_stretch: reading.stretch,
            rush: flooded,
            trusted: true,
            lowest: Some(Rank::Low),
            lowest_shed: None,
        };
        limit.steer(&conditions, now);
    }
    limit
}

#[test]
fn from_either_side_it_settles_where_the_threads_are_busy_and_the_queue_is_short() {
    for first in [2.0, 40.0, 400.0] {
        let limit = steered(first, true, |calls| 0.1 * (calls / 40.0).max(1.0));
        assert!(
            (40.0..54.0).contains(&limit.value()),
            "{} from {first}",
            limit.value()
        );
        assert!(!limit.is_futile());
    }
}

#[test]
fn a_limit_that_is_not_reached_stays_where_it_is() {
    assert!((steered(40.0, false, |_| 0.1).value() - 40.0).abs() < f64::EPSILON);
}

#[test]
fn cutting_is_found_futile_for_a_service_that_is_just_slower() {
    assert!(steered(40.0, true, |_| 0.3).is_futile());
}
