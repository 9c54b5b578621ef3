//! What a gateway at the edge does beyond forwarding: certificates, redirects, load balancers,
//! answers of its own, header edits and limits on bodies.

mod balancer;
mod bodies;
mod certificates;
mod example;
mod headers;
mod respond;

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::{CertificateParams, KeyPair};
use serde_json::Value;

use crate::support::{Gateway, Setup, eventually};

/// A self-signed certificate and its key, as PEM.
struct Pair {
    cert: String,
    key: String,
}

impl Pair {
    /// It expires at the midnight before this many days from now.
    fn new(names: &[&str], days: i64) -> Self {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let (mut params, key) = (
            CertificateParams::new(names).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let now = Timestamp::try_from(corelane::clock::wall()).unwrap();
        let end = TimeZone::UTC.to_datetime(now + SignedDuration::from_hours(24 * days));
        let (month, day) = (end.month().cast_unsigned(), end.day().cast_unsigned());
        params.not_after = rcgen::date_time_ymd(end.year().into(), month, day);
        Self {
            cert: params.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// Adds `NAME.pem` and `NAME.key`.
    fn save(&self, setup: Setup, name: &str) -> Setup {
        (setup.file(&format!("{name}.pem"), &self.cert)).file(&format!("{name}.key"), &self.key)
    }
}

/// The address of `redirect_http`, which the system chose.
fn redirect_address(gateway: &Gateway) -> std::net::SocketAddr {
    let log = gateway.log();
    let (_, rest) = log.split_once("redirecting http://").unwrap();
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// The first `count` lines of `access.log`.
async fn access_log(gateway: &Gateway, count: usize) -> Vec<Value> {
    let read = || std::fs::read_to_string(gateway.setup.path("access.log")).unwrap_or_default();
    eventually("the requests are logged", async || {
        read().matches('\n').count() >= count
    })
    .await;
    let log = read();
    log.lines()
        .take(count)
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
