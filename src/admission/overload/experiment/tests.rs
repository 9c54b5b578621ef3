use super::*;

/// Experiments from 60 calls in flight, on a service whose calls take `time` with so many, and of
/// which one in `lost_one_in` gets no answer.
fn finding(time: impl Fn(f64) -> Seconds, lost_one_in: u32) -> Finding {
    let (mut experiment, endpoint) = (
        Experiment::new(60.0, Some(60.0), 0, false, 0.0),
        EndpointId(0),
    );
    let found = (1..10_000).find_map(|tick| {
        let reading = Reading::of_100_ms_endpoint(time(experiment.limit().unwrap()));
        let tag = experiment.tag(endpoint);
        experiment.record(tag, endpoint, Some(&reading), tick % lost_one_in == 0);
        experiment.advance(Moment {
            counted: 0,
            bare: false,
            bystander: false,
            round_trip: 0.1,
            now: f64::from(tick) / 200.0,
        })
    });
    found.unwrap()
}

#[test]
fn times_that_fall_with_the_limit_were_a_queue_and_leave_the_baseline_alone() {
    let found = finding(|calls| 0.1 * (calls / 20.0).max(1.0), u32::MAX);
    assert_eq!((found.clean, found.stretch), (true, None));
    assert!((20.0..40.0).contains(&found.limit.unwrap()), "{found:?}");
}

#[test]
fn times_that_stay_put_are_the_services_own() {
    let found = finding(|_| 0.3, u32::MAX);
    assert!(
        found.clean && (found.stretch.unwrap().exp() - 3.0).abs() < 0.05,
        "{found:?}"
    );
}

#[test]
fn nothing_is_concluded_while_calls_are_lost() {
    assert!(!finding(|_| 0.3, 5).clean);
}
