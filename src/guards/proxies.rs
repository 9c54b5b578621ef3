//! Notices a load balancer that `trusted_proxies` does not list.

use std::net::IpAddr;

/// Fewer requests than this are someone trying things out.
const ENOUGH: u64 = 20;
/// Counts are halved at this many requests, so that the verdict follows the traffic.
const REMEMBERED: u64 = 2000;

/// Some requests, and those of them that an unlisted private peer sent with forwarding headers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sightings {
    requests: u64,
    forwarded: u64,
    latest: Option<IpAddr>,
}

impl Sightings {
    /// Counts a request, with its peer if that is such a one.
    #[must_use]
    pub fn with(self, peer: Option<IpAddr>) -> Self {
        Self {
            requests: self.requests + 1,
            forwarded: self.forwarded + u64::from(peer.is_some()),
            latest: peer.or(self.latest),
        }
    }

    /// Takes in later requests.
    pub fn add(&mut self, later: Self) {
        if self.requests > REMEMBERED && later.requests > 0 {
            (self.requests, self.forwarded) = (self.requests / 2, self.forwarded / 2);
        }
        self.requests += later.requests;
        self.forwarded += later.forwarded;
        self.latest = later.latest.or(self.latest);
    }

    /// The latest such peer, if they send most of the traffic.
    pub fn unlisted(self) -> Option<IpAddr> {
        self.latest
            .filter(|_| self.forwarded >= ENOUGH && 2 * self.forwarded > self.requests)
    }
}
