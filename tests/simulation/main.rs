//! The overload controller's law, against modelled services in virtual time.
//!
//! Scenarios are the YAML files in `scenarios/`, and clusters that `draw.rs` makes up. `SEEDS=20`
//! runs each file on twenty seeds, `DRAWS=1000..1400` draws other clusters, and `--nocapture` prints
//! every figure.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a helper fails its test by panicking"
)]

mod draw;
mod figures;
mod judge;
mod properties;
mod replica;
mod scenario;
mod service;
mod world;

use std::collections::BTreeMap;

use corelane::admission::overload::{LawNotice, Signal};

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
            let title = format!("{name}, seed {seed}");
            missed.extend(world::run(&scenario, seed).misses(&scenario, &title));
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
fn untidy_traffic_is_judged_endpoint_by_endpoint() {
    hold("untidy");
}

#[test]
fn one_sick_server_costs_no_payment_and_sheds_nothing() {
    hold("servers");
}

#[test]
fn the_heaviest_callers_go_first_and_those_who_are_in_stay_in() {
    hold("callers");
}

#[test]
fn nineteen_drawn_clusters_in_twenty_hold() {
    let range = std::env::var("DRAWS").unwrap_or_else(|_| "0..40".into());
    let (from, to) = range.split_once("..").unwrap();
    let numbers = from.parse().unwrap()..to.parse().unwrap();
    let results = numbers
        .map(draw::draw)
        .map(|(name, scenario)| world::run(&scenario, 1).misses(&scenario, &name));
    let (held, missed): (Vec<_>, Vec<_>) = results.partition(Vec::is_empty);
    let figure = format!("{} of {} hold", held.len(), held.len() + missed.len());
    println!("{figure}");
    assert!(
        held.len() >= 19 * missed.len(),
        "{figure}:\n{}",
        missed.concat().join("\n")
    );
}

#[test]
fn one_surge_is_announced_once_and_the_same_seed_repeats_it() {
    let scenario = &load("surges")["surge"];
    let record = world::run(scenario, 7);
    let [
        (start, LawNotice::Shedding { first, .. }),
        (stop, LawNotice::Recovered { .. }),
    ] = &record.notices[..]
    else {
        panic!("{:?}", record.notices);
    };
    // The first request that finds no room waits for a second.
    assert!(
        (11.0..12.0).contains(start) && (30.0..34.0).contains(stop),
        "{start} to {stop}"
    );
    assert!(first.cause.value > 1.5 * first.cause.baseline, "{first:?}");
    assert!(
        first
            .endpoint
            .as_ref()
            .unwrap()
            .1
            .text
            .contains("recommend"),
        "{first:?}"
    );
    assert!(record.requests == world::run(scenario, 7).requests);
}

#[test]
fn an_upstream_without_core_routes_names_the_core_of_another() {
    let scenario = &load("capacity")["shared-database"];
    let record = world::run(scenario, 1);
    let has_core = |upstream: &str| {
        let mut routes = scenario.routes.iter();
        routes
            .any(|(name, route)| route.priority.is_none() && scenario.upstream_of(name) == upstream)
    };
    let mut upstreams = record.upstreams.iter();
    let coreless = upstreams.position(|name| !has_core(name)).unwrap();
    let snapshots = record.snapshots.iter();
    let causes = snapshots.filter_map(|snapshot| snapshot.upstreams[coreless].holding);
    let signals: Vec<_> = causes.map(|cause| cause.signal).collect();
    assert!(signals.contains(&Signal::CoreElsewhere));
    assert!(!signals.contains(&Signal::CoreResponseTime));
}
