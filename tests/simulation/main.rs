//! The overload controller's law, against modelled services in virtual time.
//!
//! Scenarios are the YAML files in `scenarios/`. `SEEDS=20` runs each on twenty seeds, and
//! `--nocapture` prints every figure.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a helper fails its test by panicking"
)]

mod figures;
mod judge;
mod properties;
mod replica;
mod scenario;
mod service;
mod world;

use std::collections::BTreeMap;

use corelane::admission::overload::{Notice, Signal};

use crate::scenario::Scenario;

fn load(file: &str) -> BTreeMap<String, Scenario> {
    let path = format!(
        "{}/tests/simulation/scenarios/{file}.yaml",
        env!("CARGO_MANIFEST_DIR")
    );
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn seeds() -> std::ops::RangeInclusive<u64> {
    1..=std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap())
}

fn hold(file: &str) {
    let mut missed = Vec::new();
    for (name, scenario) in load(file) {
        for seed in seeds() {
            let record = world::run(&scenario, seed);
            assert_eq!(record.core_refusals(&scenario), 0, "{name}, seed {seed}");
            for expectation in &scenario.expect {
                let value = record.measure(&scenario, &expectation.figure, expectation.during);
                let line = format!("{name}, seed {seed}: {value:.3} for {expectation:?}");
                println!("{line}");
                if !expectation.is_met_by(value) {
                    missed.push(line);
                }
            }
        }
    }
    assert!(missed.is_empty(), "missed:\n{}", missed.join("\n"));
}

#[test]
fn a_surge_is_shed_by_priority() {
    hold("surges");
}

#[test]
fn a_hanging_route_is_contained() {
    hold("hangs");
}

#[test]
fn what_is_no_overload_is_not_shed() {
    hold("calm");
}

#[test]
fn the_limit_follows_capacity_wherever_it_is() {
    hold("capacity");
}

#[test]
fn ceilings_shed_as_far_as_needed() {
    hold("ceilings");
}

#[test]
fn one_surge_is_announced_once_and_the_same_seed_repeats_it() {
    let scenario = &load("surges")["surge"];
    let record = world::run(scenario, 7);
    let [
        (start, Notice::Shedding { .. }),
        (stop, Notice::Recovered { .. }),
    ] = record.notices[..]
    else {
        panic!("{:?}", record.notices);
    };
    assert!((10.0..11.0).contains(&start) && (30.0..33.0).contains(&stop));
    assert!(record.requests == world::run(scenario, 7).requests);
}

#[test]
fn an_upstream_without_core_routes_names_the_core_of_another() {
    let scenario = &load("capacity")["shared-database"];
    let record = world::run(scenario, 1);
    let has_core = |upstream: &str| {
        let mut routes = scenario.routes.values();
        routes.any(|route| route.priority.is_none() && scenario.upstream_of(route) == upstream)
    };
    let mut upstreams = record.upstreams.iter();
    let coreless = upstreams.position(|name| !has_core(name)).unwrap();
    let snapshots = record.snapshots.iter();
    let causes = snapshots.filter_map(|snapshot| snapshot.upstreams[coreless].cause);
    let signals: Vec<_> = causes.map(|cause| cause.signal).collect();
    assert!(signals.contains(&Signal::CoreElsewhere));
    assert!(!signals.contains(&Signal::CoreResponseTime));
}

/// Chance takes these down paths that the first seed misses: a route with a few samples and a
/// correct baseline in an experiment, and half a pool held by a contained route.
#[test]
fn rare_paths_hold() {
    for (file, name, seed) in [
        ("surges", "started-behind-a-backlog", 2),
        ("hangs", "hang-during-a-surge", 10),
    ] {
        let scenario = &load(file)[name];
        let record = world::run(scenario, seed);
        for expectation in &scenario.expect {
            let value = record.measure(scenario, &expectation.figure, expectation.during);
            assert!(
                expectation.is_met_by(value),
                "{name}: {value} for {expectation:?}"
            );
        }
    }
}
