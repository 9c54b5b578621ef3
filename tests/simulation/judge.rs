//! What the clients got, and whether that meets a scenario's expectations.

use corelane::admission::overload::{LawNotice, Rank, Seconds, UpstreamView};

use crate::scenario::{Expectation, Figure, Scenario};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Served,
    Shed,
    BreakerOpen,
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
    pub(crate) pool: usize,
    /// The step that followed it.
    pub(crate) next: Option<usize>,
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
            pool: 0,
            next: None,
        }
    }
}

/// What the first replica said about itself at one moment.
pub(crate) struct Snapshot {
    pub(crate) at: Seconds,
    pub(crate) upstreams: Vec<UpstreamView>,
    /// The baseline of each kind of traffic.
    pub(crate) baselines: Vec<Option<Seconds>>,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) upstreams: Vec<String>,
    /// In the order in which they were sent.
    pub(crate) requests: Vec<Request>,
    pub(crate) snapshots: Vec<Snapshot>,
    pub(crate) notices: Vec<(Seconds, LawNotice)>,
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

    fn core_refusals(&self, scenario: &Scenario) -> usize {
        let ranks: Vec<_> = scenario
            .routes
            .keys()
            .map(|name| scenario.rank_of(name))
            .collect();
        let refused = self
            .requests
            .iter()
            .filter(|request| matches!(request.fate, Fate::Shed | Fate::BreakerOpen));
        refused
            .filter(|request| {
                ranks[request.route] == Rank::Core
                    && !scenario.routes.values().any(|route| route.queues)
            })
            .count()
    }

    /// A line for each expectation that is missed. `--nocapture` shows those that are met too.
    pub(crate) fn misses(&self, scenario: &Scenario, title: &str) -> Vec<String> {
        assert_eq!(self.core_refusals(scenario), 0, "{title}");
        let judge = |expectation: &Expectation| {
            let value = self.measure(scenario, &expectation.figure, expectation.during);
            let line = format!("{title}: {value:.3} for {expectation:?}");
            println!("{line}");
            (!expectation.is_met_by(value)).then_some(line)
        };
        scenario.expect.iter().filter_map(judge).collect()
    }

    fn finishes(&self, request: &Request) -> bool {
        request.fate == Fate::Served
            && request
                .next
                .is_none_or(|next| self.finishes(&self.requests[next]))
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
            Figure::Prompt(routes) => share(of(routes), |it| served(it) && it.time < it.work + 0.1),
            Figure::BreakerOpen(routes) => share(of(routes), |it| it.fate == Fate::BreakerOpen),
            Figure::Finished(first) => {
                let begun = of(std::slice::from_ref(first)).filter(|it| served(it));
                share(begun, |it| self.finishes(it))
            }
            Figure::Goodput(name) => {
                let pools = scenario.servers_of(name);
                let useful = self
                    .sent(during)
                    .iter()
                    .filter(|it| served(it) && pools.contains(&it.pool));
                let workers = |pool: &usize| {
                    scenario.workers(scenario.pools.keys().nth(*pool).unwrap(), during.0)
                };
                let workers = f64::from(pools.iter().map(workers).sum::<u32>());
                useful.map(|it| it.work).sum::<f64>() / (workers * (during.1 - during.0))
            }
            Figure::CoreOverCapacity(upstream) => {
                let index = self.upstreams.binary_search(upstream).unwrap();
                share(snapshots, |snapshot| {
                    snapshot.upstreams[index].core_over_capacity
                })
            }
            Figure::BaselineMs(route) => {
                let baseline =
                    snapshots.next_back().unwrap().baselines[scenario.route_index(route)];
                1000.0 * baseline.unwrap_or(f64::NAN)
            }
        }
    }
}

impl Expectation {
    pub(crate) fn is_met_by(&self, value: f64) -> bool {
        self.min.is_none_or(|min| value >= min) && self.max.is_none_or(|max| value <= max)
    }
}
