//! Whatever a service says about its load, the controller gets a usable number or none.

#![no_main]

use corelane::signals::{orca, prometheus};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let page = String::from_utf8_lossy(bytes);
    let scraped = [None, Some("busy")].map(|metric| prometheus::utilization(&page, metric).ok());
    for share in scraped
        .into_iter()
        .chain([orca::utilization(bytes).ok()])
        .flatten()
    {
        assert!(share.is_finite() && share >= 0.0, "{share}");
    }
});
