//! What the gateway concludes from its own figures, for operators: how core is doing, what each
//! upstream can do, and which episodes there have been.
//!
//! Nothing here reads a clock or affects a request.

mod capacity;
mod episodes;
mod usual;
mod verdict;

pub use self::capacity::{Capacity, CapacityStatus, Sighting};
pub use self::episodes::{Episode, episodes};
pub use self::usual::Usual;
pub use self::verdict::{Evidence, Judge, RouteVerdict, Verdict};

/// A time in milliseconds, as a sentence has it.
fn duration(ms: f64) -> String {
    if ms < 999.5 {
        format!("{ms:.*} ms", usize::from(ms < 9.95))
    } else {
        format!("{:.1} s", ms / 1000.0)
    }
}
