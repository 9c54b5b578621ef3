//! What holds under any order of arrivals, endings, cancellations, signals and ticks.

use corelane::admission::overload::{
    CallId, Decision, End, Maxima, Place, Rank, Reporter, Seconds,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::replica::Replica;

/// Each route's upstream, its rank and whether it is a fallback.
const ROUTES: [(usize, Rank, bool); 6] = [
    (0, Rank::Core, false),
    (0, Rank::High, false),
    (0, Rank::Low, false),
    (1, Rank::Core, false),
    (1, Rank::Normal, false),
    (1, Rank::Low, true),
];

#[derive(Clone, Debug)]
enum Step {
    /// So many requests on a route, in shadow mode or not.
    Arrive(usize, u32, bool),
    /// So many calls end, from some place in the list on.
    End(Index, u32, End),
    Cancel(Index),
    Upload(Index, bool),
    /// Time passes, or seems to go back as it does between workers; the wall clock is anywhere.
    Tick(Seconds, Seconds),
    Signals(f64),
    Ceilings(Option<u32>),
}

fn step() -> impl Strategy<Value = Step> {
    let ends = [
        End::Answered,
        End::Answered,
        End::Failed,
        End::Abandoned,
        End::NeverSent,
    ];
    let pauses = [-0.001, 0.0, 0.005, 0.005, 0.02, 0.09, 0.09, 0.6, 12.0];
    prop_oneof![
        6 => (0..ROUTES.len(), 1..40_u32, prop::bool::weighted(0.1))
            .prop_map(|(route, count, shadow)| Step::Arrive(route, count, shadow)),
        5 => (any::<Index>(), 1..40_u32, select(ends.to_vec()))
            .prop_map(|(from, count, end)| Step::End(from, count, end)),
        2 => any::<Index>().prop_map(Step::Cancel),
        2 => (any::<Index>(), any::<bool>()).prop_map(|(call, done)| Step::Upload(call, done)),
        12 => (select(pauses.to_vec()), 0.0..1e4).prop_map(|(pause, wall)| Step::Tick(pause, wall)),
        1 => (0.0..2.0).prop_map(Step::Signals),
        1 => prop::option::weighted(0.2, 1..200_u32).prop_map(Step::Ceilings),
    ]
}

struct Subject {
    replica: Replica,
    now: Seconds,
    calls: Vec<(usize, CallId)>,
    places: Vec<(usize, Place)>,
}

impl Subject {
    /// A gateway that has learned its baselines.
    fn new() -> Self {
        let mut subject = Self {
            replica: Replica::new(&ROUTES, Maxima::default()),
            now: 0.0,
            calls: Vec::new(),
            places: Vec::new(),
        };
        for _ in 0..200 {
            (0..ROUTES.len()).for_each(|route| subject.arrive(route, false));
            subject.apply(&Step::Tick(0.03, 0.0));
            subject.end_all();
        }
        subject
    }

    fn arrive(&mut self, route: usize, shadow: bool) {
        let (index, rank, _) = ROUTES[route];
        let Replica {
            upstreams,
            door,
            lanes,
            ..
        } = &mut self.replica;
        if shadow {
            let (call, cause) = upstreams[index].force(lanes[route], door, self.now);
            assert!(rank != Rank::Core || cause.is_none(), "core would be shed");
            return self.calls.push((index, call));
        }
        match upstreams[index].admit(lanes[route], door, self.now) {
            Decision::Start(call) => self.calls.push((index, call)),
            other if rank == Rank::Core => panic!("core got {other:?}"),
            Decision::Wait(place) => self.places.push((index, place)),
            Decision::Refuse(_) => {}
        }
    }

    fn end(&mut self, position: usize, end: End) {
        let (index, call) = self.calls.swap_remove(position);
        self.replica.upstreams[index].finish(call, end, &mut self.replica.door, self.now);
        self.collect();
    }

    fn end_all(&mut self) {
        while !self.calls.is_empty() {
            self.end(0, End::Answered);
        }
    }

    /// Takes the verdicts, each of which must be the first for a place that was not given up.
    fn collect(&mut self) {
        for (index, upstream) in self.replica.upstreams.iter_mut().enumerate() {
            for (place, verdict) in upstream.verdicts() {
                let position = self.places.iter().position(|own| *own == (index, place));
                self.places.swap_remove(position.unwrap());
                self.calls.extend(verdict.ok().map(|call| (index, call)));
            }
        }
    }

    fn apply(&mut self, step: &Step) {
        let (now, ceilings) = (self.now, &mut self.replica.door.ceilings);
        match step {
            Step::Arrive(route, count, shadow) => {
                (0..*count).for_each(|_| self.arrive(*route, *shadow));
            }
            Step::End(from, count, end) => {
                for _ in 0..self.calls.len().min(*count as usize) {
                    self.end(from.index(self.calls.len()), *end);
                }
            }
            Step::Cancel(place) if !self.places.is_empty() => {
                let (index, place) = self.places.swap_remove(place.index(self.places.len()));
                self.replica.upstreams[index].cancel(place);
            }
            Step::Upload(call, done) if !self.calls.is_empty() => match *call.get(&self.calls) {
                (index, call) if *done => self.replica.upstreams[index].uploaded(call, now),
                (index, call) => self.replica.upstreams[index].uploading(call, now),
            },
            Step::Cancel(_) | Step::Upload(..) => {}
            Step::Tick(pause, wall) => {
                self.now += pause;
                self.replica.tick(*wall, self.now);
                self.collect();
            }
            Step::Signals(level) => {
                ceilings.observe_traffic(self.replica.controller.last_second(now), now);
                ceilings.observe_host(Some(*level), Some(*level), now);
                ceilings.observe_workers(*level, true, now);
                self.replica.upstreams[0].report_utilization(Reporter::Scrape, Some(*level), now);
            }
            Step::Ceilings(count) => {
                let share = count.map(|count| f64::from(count) / 200.0);
                let maxima = Maxima {
                    cpu: share,
                    load: share,
                    response_time: share,
                    in_flight: *count,
                    rps: *count,
                };
                ceilings.configure(maxima, now);
            }
        }
    }

    fn check_counts(&self) {
        let views = [0, 1].map(|index| self.replica.upstreams[index].view(self.now));
        assert_eq!(
            (views[0].in_flight + views[1].in_flight) as usize,
            self.calls.len()
        );
        assert_eq!(
            (views[0].queued + views[1].queued) as usize,
            self.places.len()
        );
        for view in views {
            assert!(
                view.limit
                    .is_none_or(|limit| limit.is_finite() && limit >= 1.0),
                "{view:?}"
            );
            assert!(
                view.cause
                    .is_none_or(|cause| (cause.value + cause.baseline).is_finite()),
                "{view:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn core_always_starts_and_everything_returns_to_rest(steps in prop::collection::vec(step(), 0..600)) {
        let mut subject = Subject::new();
        for step in &steps {
            subject.apply(step);
            subject.check_counts();
        }
        for _ in 0..2000 {
            subject.end_all();
            subject.apply(&Step::Tick(0.09, 0.0));
            for upstream in &mut subject.replica.upstreams {
                upstream.notices(subject.now);
            }
        }
        subject.check_counts();
        prop_assert_eq!(subject.replica.door.in_flight, [0; 4]);
        for upstream in &subject.replica.upstreams {
            prop_assert_eq!(upstream.view(subject.now).busy, 0);
            prop_assert!(upstream.is_at_rest(subject.now), "{:?}", upstream);
        }
    }
}
