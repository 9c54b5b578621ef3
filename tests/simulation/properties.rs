//! What holds under any order of arrivals, endings, cancellations, signals and ticks.

use corelane::admission::overload::{
    CallEnd, CallId, Caller, Decision, Maxima, QueuePlace, RANKS, Rank, Reporter, Request, Seconds,
};
use corelane::admission::servers::ServerId;
use corelane::admission::shapes::Shape;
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
    CallEnd(Index, u32, CallEnd),
    Cancel(Index),
    /// Something happens to a call before its end.
    Change(Index, Change),
    /// Time passes, or seems to go back as it does between workers; the wall clock is anywhere.
    Tick(Seconds, Seconds),
    Signals(f64),
    Ceilings(Option<u32>),
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Paced,
    Uploaded,
    Answering,
    Retried,
    Moved,
}

fn step() -> impl Strategy<Value = Step> {
    let ends = [
        CallEnd::Answered,
        CallEnd::Answered,
        CallEnd::Failed,
        CallEnd::Rejected,
        CallEnd::TimedOut,
        CallEnd::Abandoned,
        CallEnd::NeverSent,
    ];
    let changes = [
        Change::Paced,
        Change::Uploaded,
        Change::Answering,
        Change::Retried,
        Change::Moved,
    ];
    let pauses = [-0.001, 0.0, 0.005, 0.005, 0.02, 0.09, 0.09, 0.6, 12.0];
    prop_oneof![
        6 => (0..ROUTES.len(), 1..40_u32, prop::bool::weighted(0.1))
            .prop_map(|(route, count, shadow)| Step::Arrive(route, count, shadow)),
        5 => (any::<Index>(), 1..40_u32, select(ends.to_vec()))
            .prop_map(|(from, count, end)| Step::CallEnd(from, count, end)),
        2 => any::<Index>().prop_map(Step::Cancel),
        4 => (any::<Index>(), select(changes.to_vec())).prop_map(|(call, change)| Step::Change(call, change)),
        12 => (select(pauses.to_vec()), 0.0..1e4).prop_map(|(pause, wall)| Step::Tick(pause, wall)),
        1 => (0.0..2.0).prop_map(Step::Signals),
        1 => prop::option::weighted(0.2, 1..200_u32).prop_map(Step::Ceilings),
    ]
}

struct Subject {
    replica: Replica,
    now: Seconds,
    calls: Vec<(usize, CallId)>,
    places: Vec<(usize, QueuePlace)>,
    /// The calls whose response headers have come.
    answering: Vec<(usize, CallId)>,
    arrivals: u64,
}

impl Subject {
    /// A gateway that has learned its baselines.
    fn new() -> Self {
        let mut subject = Self {
            replica: Replica::new(
                &[3, 1],
                &ROUTES.map(|(upstream, _, fallback)| (upstream, fallback)),
                Maxima::default(),
                1,
            ),
            now: 0.0,
            calls: Vec::new(),
            places: Vec::new(),
            answering: Vec::new(),
            arrivals: 0,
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
            gate,
            routes,
            ..
        } = &mut self.replica;
        self.arrivals += 1;
        let request = Request {
            route: routes[route].0,
            shape: &Shape {
                id: self.arrivals % 5,
                ..Shape::other()
            },
            rank,
            caller: Caller(self.arrivals % 7),
            address: None,
            may_wait: false,
            swamped: None,
        };
        if shadow {
            let (start, shed) = upstreams[index].force(&request, gate, self.now);
            assert!(rank != Rank::Core || shed.is_none(), "core would be shed");
            return self.calls.push((index, start.call));
        }
        match upstreams[index].admit(&request, gate, self.now) {
            Decision::Start(start) => self.calls.push((index, start.call)),
            other if rank == Rank::Core => panic!("core got {other:?}"),
            Decision::Wait(place) => self.places.push((index, place)),
            Decision::Refuse(_) => {}
        }
    }

    fn end(&mut self, position: usize, end: CallEnd) {
        let (index, call) = self.calls.swap_remove(position);
        self.answering.retain(|other| *other != (index, call));
        self.replica.upstreams[index].finish(call, end, 0.0, &mut self.replica.gate, self.now);
        self.collect();
    }

    fn end_all(&mut self) {
        while !self.calls.is_empty() {
            self.end(0, CallEnd::Answered);
        }
    }

    /// Takes the results of waits, each of which must be the first for a place that was not given up.
    fn collect(&mut self) {
        for (index, upstream) in self.replica.upstreams.iter_mut().enumerate() {
            for (place, result) in upstream.wait_results() {
                let position = self.places.iter().position(|own| *own == (index, place));
                self.places.swap_remove(position.unwrap());
                self.calls
                    .extend(result.ok().map(|start| (index, start.call)));
            }
        }
    }

    fn apply(&mut self, step: &Step) {
        let (now, ceilings) = (self.now, &mut self.replica.gate.ceilings);
        match step {
            Step::Arrive(route, count, shadow) => {
                (0..*count).for_each(|_| self.arrive(*route, *shadow));
            }
            Step::CallEnd(from, count, end) => {
                for _ in 0..self.calls.len().min(*count as usize) {
                    self.end(from.index(self.calls.len()), *end);
                }
            }
            Step::Cancel(place) if !self.places.is_empty() => {
                let (index, place) = self.places.swap_remove(place.index(self.places.len()));
                self.replica.upstreams[index].cancel(place);
            }
            Step::Change(call, change) if !self.calls.is_empty() => {
                self.change(*call.get(&self.calls), *change);
            }
            Step::Cancel(_) | Step::Change(..) => {}
            Step::Tick(pause, wall) => {
                self.now += pause;
                self.replica.tick(*wall, self.now);
                self.collect();
            }
            Step::Signals(level) => {
                ceilings.observe_traffic(self.replica.controller.last_second(now), now);
                ceilings.observe_host(Some(*level), Some(*level), now);

                self.replica.upstreams[0]
                    .utilization()
                    .report(Reporter::Scrape, Some(*level), now);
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

    fn change(&mut self, (index, call): (usize, CallId), change: Change) {
        let (upstream, now) = (&mut self.replica.upstreams[index], self.now);
        match change {
            Change::Paced => upstream.paced_by_client(call, now),
            Change::Uploaded => upstream.restart(call, now),
            Change::Retried => drop(upstream.reassign(call, &[], true, now)),
            Change::Moved => upstream.move_to(call, ServerId(0), now),
            Change::Answering => {
                upstream.answering(call, &mut self.replica.gate, now);
                self.answering.retain(|other| *other != (index, call));
                self.answering.push((index, call));
            }
        }
    }

    fn check_counts(&self) {
        let views = [0, 1].map(|index| self.replica.upstreams[index].view(self.now));
        assert_eq!(
            (views[0].in_flight + views[1].in_flight) as usize,
            self.calls.len() - self.answering.len()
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
                view.reason
                    .as_ref()
                    .map(|shed| shed.cause)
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
        prop_assert_eq!(subject.replica.gate.in_flight, [0; RANKS]);
        for upstream in &mut subject.replica.upstreams {
            let servers = (0..3).filter_map(|id| upstream.servers().view(ServerId(id), subject.now));
            prop_assert_eq!(servers.map(|server| server.in_flight).sum::<u32>(), 0);
            prop_assert_eq!(upstream.view(subject.now).counted, 0);
            prop_assert!(upstream.is_at_rest(subject.now), "{:?}", upstream);
        }
    }
}
