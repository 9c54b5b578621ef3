//! The decisions of `admission`, shared among workers: locks, clocks, waiting and events.
//! Whatever a guard hands out is given back when it is dropped.

pub mod breakers;
pub mod bulkhead;
pub mod caller;
pub mod priority;
pub mod proxies;
pub mod rate_limit;
pub mod shedder;
