//! The table of capacities, which `status` and `report` share.

use std::io;

use super::screen::{self, moment, or_dash, percent};
use crate::findings::CapacityStatus;

pub(super) fn table<'a>(
    upstreams: impl Iterator<Item = (&'a String, &'a CapacityStatus)>,
) -> io::Result<()> {
    let row = |(name, it): (&String, &CapacityStatus)| {
        [
            name.clone(),
            (it.capacity_per_second)
                .map_or("not yet seen".into(), |rate| format!("{rate:.0} req/s")),
            or_dash(it.capacity_seen.map(moment)),
            or_dash(it.capacity_in_use.map(percent)),
            or_dash(
                it.core_could_grow
                    .map(|factor| format!("{factor:.1} times")),
            ),
        ]
    };
    let header = ["CAPACITY OF", "IS", "SEEN", "IN USE NOW", "CORE COULD GROW"];
    screen::table(header, upstreams.map(row))
}
