//! Lanes, places and slots, without a proxy or a tick.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::{Admission, Ending, Lane, Shedder, Slot, Waiting};
use crate::clock;
use crate::events::Events;
use crate::policy::Source;

fn configure(shedder: &Shedder, system: &str, feed: &str) {
    let text = format!(
        "system: {{ {system} }}\n\
         upstreams: {{ shop: {{ servers: 'http://127.0.0.1:1' }}, lite: {{ servers: 'http://127.0.0.1:2' }} }}\n\
         routes:\n  pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }}\n  \
         feed: {{ match: {{ path: /feed }}, upstream: shop, class: auxiliary, {feed} }}\n"
    );
    shedder.configure(&Source::new("policy.yaml", text).policy().unwrap());
}

fn shedder(system: &str, feed: &str) -> Arc<Shedder> {
    let shedder = Shedder::new(Events::default());
    configure(&shedder, system, feed);
    shedder
}

fn slot(lane: &Lane) -> Slot {
    let Admission::Now(slot) = lane.admit(clock::now()) else {
        panic!("no slot at once");
    };
    slot
}

fn place(lane: &Lane) -> Waiting {
    let Admission::Wait(waiting) = lane.admit(clock::now()) else {
        panic!("no wait");
    };
    waiting
}

#[test]
fn slots_from_before_a_reload_still_count() {
    let shedder = shedder("", "priority: low");
    let old_lane = shedder.lane("feed", None);
    let held = [slot(&old_lane), slot(&old_lane)];
    configure(&shedder, "in_flight: 2", "priority: high");
    let lane = shedder.lane("feed", None);
    assert_eq!(shedder.report().upstreams["shop"].in_flight, 2);
    for lane in [&lane, &old_lane] {
        let refused = lane.admit(clock::now());
        assert!(matches!(refused, Admission::Shed(shed) if shed.signal == "in-flight-ceiling"));
    }
    slot(&shedder.lane("pay", None)).finish(Ending::Answered, clock::now());
    drop((old_lane, held));
    slot(&lane).finish(Ending::Answered, clock::now());
    assert_eq!(shedder.report().signals.in_flight, 0);
}

#[test]
fn a_baseline_outlives_a_change_of_priority() {
    let shedder = shedder("", "priority: low");
    let (lane, start) = (shedder.lane("feed", None), clock::now());
    for _ in 0..10 {
        lane.force(start)
            .0
            .finish(Ending::Answered, start + Duration::from_millis(40));
    }
    configure(&shedder, "", "priority: high");
    let baseline = shedder.report().routes["feed"].baseline_seconds.unwrap();
    assert!((baseline - 0.040).abs() < 1e-6, "{baseline}");
}

#[test]
fn a_slot_granted_to_a_client_that_has_left_goes_to_the_next() {
    let shedder = shedder("", "fallback: [{ upstream: { name: lite } }]");
    let lane = shedder.lane("feed", Some(0));
    let mut slots: Vec<_> = (0..32).map(|_| slot(&lane)).collect();
    let (gone_early, gone_late, mut patient) = (place(&lane), place(&lane), place(&lane));
    drop(gone_early);
    slots.pop().unwrap().finish(Ending::NeverSent, clock::now());
    assert!((&mut patient).now_or_never().is_none());
    drop(gone_late);
    slots.push(patient.now_or_never().unwrap().unwrap());
    let lite = &shedder.report().upstreams["lite"];
    assert_eq!((lite.in_flight, lite.queued), (32, 0));
}

#[test]
fn shadow_mode_predicts_a_ceiling_exactly() {
    let shedder = shedder("in_flight: 3", "mode: shadow");
    let lane = shedder.lane("feed", None);
    let forced: Vec<_> = (0..10).map(|_| lane.force(clock::now())).collect();
    assert_eq!(forced.iter().filter(|(_, shed)| shed.is_some()).count(), 7);
    assert_eq!(shedder.report().signals.in_flight, 10);
}
