//! What the clients got, and whether that meets a scenario's expectations.

use corelane::admission::overload::{LaneView, Notice, Rank, Seconds, UpstreamView};

use crate::scenario::{Expectation, Figure, Scenario};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Served,
    Refused,
    /// It failed, or its client hung up.
    Lost,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) route: usize,
    pub(crate) sent: Seconds,
    pub(crate) fate: Fate,
    /// How long its client waited, and how long the service worked on it.
    pub(crate) time: Seconds,
    pub(crate) work: Seconds,
    pub(crate) would_shed: bool,
}

impl Request {
    pub(crate) fn new(route: usize, sent: Seconds) -> Self {
        Self {
            route,
            sent,
            fate: Fate::Lost,
            time: f64::INFINITY,
            work: 0.0,
            would_shed: false,
        }
    }
}

/// What the first replica said about itself at one moment.
pub(crate) struct Snapshot {
    pub(crate) at: Seconds,
    pub(crate) upstreams: Vec<UpstreamView>,
    pub(crate) lanes: Vec<LaneView>,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) upstreams: Vec<String>,
    /// In the order in which they were sent.
    pub(crate) requests: Vec<Request>,
    pub(crate) snapshots: Vec<Snapshot>,
    pub(crate) notices: Vec<(Seconds, Notice)>,
}

pub(crate) fn p99(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    if values.is_empty() {
        return f64::NAN;
    }
    let rank = (values.len() - 1) * 99 / 100;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

fn share<T>(all: impl Iterator<Item = T>, counts: impl Fn(T) -> bool) -> f64 {
    let count = |(some, all), item| (some + f64::from(counts(item)), all + 1.0);
    let (some, all) = all.fold((0.0, 0.0), count);
    some / all
}

impl Record {
    pub(crate) fn sent(&self, (from, to): (Seconds, Seconds)) -> &[Request] {
        let index = |at| self.requests.partition_point(|request| request.sent < at);
        &self.requests[index(from)..index(to)]
    }

    pub(crate) fn core_refusals(&self, scenario: &Scenario) -> usize {
        let ranks: Vec<_> = scenario
            .routes
            .values()
            .map(crate::scenario::Route::rank)
            .collect();
        let refused = self
            .requests
            .iter()
            .filter(|request| request.fate == Fate::Refused);
        refused
            .filter(|request| ranks[request.route] == Rank::Core)
            .count()
    }

    pub(crate) fn measure(
        &self,
        scenario: &Scenario,
        figure: &Figure,
        during: (Seconds, Seconds),
    ) -> f64 {
        let of = |names: &[String]| {
            let routes: Vec<_> = names
                .iter()
                .map(|name| scenario.route_index(name))
                .collect();
            self.sent(during)
                .iter()
                .filter(move |request| routes.contains(&request.route))
        };
        let served = |request: &Request| request.fate == Fate::Served;
        let mut snapshots = self
            .snapshots
            .iter()
            .filter(|snapshot| (during.0..during.1).contains(&snapshot.at));
        match figure {
            Figure::Served(routes) => share(of(routes), served),
            Figure::ServedEachSecond(routes) => {
                let starts = (0..).map(|second| during.0 + f64::from(second));
                let figure = Figure::Served(routes.clone());
                let second = |start| self.measure(scenario, &figure, (start, start + 1.0));
                starts
                    .take_while(|start| *start < during.1)
                    .map(second)
                    .fold(1.0, f64::min)
            }
            Figure::WouldShed(routes) => share(of(routes), |request| request.would_shed),
            Figure::Slowdown(routes) => {
                let time = |request: &Request| {
                    if served(request) {
                        request.time
                    } else {
                        f64::INFINITY
                    }
                };
                let work = of(routes)
                    .filter(|request| served(request))
                    .map(|request| request.work);
                p99(of(routes).map(time)) / p99(work)
            }
            Figure::Goodput(pool) => {
                let routes = scenario
                    .routes
                    .iter()
                    .filter(|(_, route)| scenario.pool_of(route) == pool);
                let names: Vec<_> = routes.map(|(name, _)| name.clone()).collect();
                let work = of(&names)
                    .filter(|request| served(request))
                    .map(|request| request.work);
                work.sum::<f64>()
                    / (f64::from(scenario.workers(pool, during.0)) * (during.1 - during.0))
            }
            Figure::CoreOverCapacity(upstream) => {
                let index = self.upstreams.binary_search(upstream).unwrap();
                share(snapshots, |snapshot| {
                    snapshot.upstreams[index].core_over_capacity
                })
            }
            Figure::BaselineMs(route) => {
                let lane = snapshots.next_back().unwrap().lanes[scenario.route_index(route)];
                1000.0 * lane.baseline.unwrap_or(f64::NAN)
            }
        }
    }
}

impl Expectation {
    pub(crate) fn is_met_by(&self, value: f64) -> bool {
        self.min.is_none_or(|min| value >= min) && self.max.is_none_or(|max| value <= max)
    }
}
