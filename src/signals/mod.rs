//! Readings of CPU and load: the gateway's own, and those that services report.

mod cgroup;
mod host;
pub mod orca;
pub mod prometheus;
mod scrape;
mod worker;

pub use self::host::{HostReading, HostSensor};
pub use self::scrape::Scraper;
pub use self::worker::{WorkerProbe, WorkerReading};
