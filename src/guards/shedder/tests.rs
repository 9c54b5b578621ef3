//! Lanes, places and slots, without a proxy or a tick.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;

use super::{Admission, Asking, Lane, Shedder, Signal, Slot, Waiting};
use crate::admission::overload::{CallEnd, Rank};
use crate::admission::shapes::Shape;
use crate::clock;
use crate::events::Events;
use crate::guards::caller::Who;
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

fn asking(rank: Rank) -> Asking<'static> {
    static ENDPOINT: LazyLock<Shape> = LazyLock::new(Shape::other);
    Asking {
        endpoint: &ENDPOINT,
        rank,
        who: Who::GATEWAY,
        may_wait: false,
        swamped: None,
    }
}

fn slot(lane: &Lane) -> Slot {
    let Admission::Now(slot) = lane.lock().admit(asking(Rank::Low), clock::now()) else {
        panic!("no slot at once");
    };
    slot
}

fn place(lane: &Lane) -> Waiting {
    let Admission::Wait(waiting) = lane.lock().admit(asking(Rank::Low), clock::now()) else {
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
        let refused = lane.lock().admit(asking(Rank::Low), clock::now());
        assert!(matches!(refused, Admission::Shed(shed) if shed.signal == Signal::InFlightCeiling));
    }
    let pay = shedder
        .lane("pay", None)
        .lock()
        .admit(asking(Rank::Core), clock::now());
    assert!(matches!(pay, Admission::Now(_)));
    drop(pay);
    drop((old_lane, held));
    slot(&lane).finish(
        &mut lane.lock(),
        CallEnd::Answered,
        Duration::ZERO,
        clock::now(),
    );
    assert_eq!(shedder.report().signals.in_flight, 0);
}

#[test]
fn a_baseline_outlives_a_change_of_priority() {
    let shedder = shedder("", "priority: low");
    let (lane, start) = (shedder.lane("feed", None), clock::now());
    for _ in 0..30 {
        let (mut slot, _) = lane.lock().force(asking(Rank::Low), start);
        slot.finish(
            &mut lane.lock(),
            CallEnd::Answered,
            Duration::ZERO,
            start + Duration::from_millis(40),
        );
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
    slots.pop().unwrap().finish(
        &mut lane.lock(),
        CallEnd::NeverSent,
        Duration::ZERO,
        clock::now(),
    );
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
    let forced: Vec<_> = (0..10)
        .map(|_| lane.lock().force(asking(Rank::Low), clock::now()))
        .collect();
    assert_eq!(forced.iter().filter(|(_, shed)| shed.is_some()).count(), 7);
    assert_eq!(shedder.report().signals.in_flight, 10);
}
