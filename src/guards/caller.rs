//! Who a request is from. Only hashes are kept, so a token does not linger in memory.

use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv4Addr};

use foldhash::quality::FixedState;
use http::request::Parts;

use crate::admission::overload::Caller;
use crate::fields::cookies;
use crate::policy::Per;

/// Who a request is from, in terms that every replica computes alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Who {
    /// Its key, or else its address.
    pub caller: Caller,
    /// Its address, if a key names it.
    pub address: Option<Caller>,
    /// Where it is.
    pub network: IpAddr,
}

impl Who {
    /// The gateway itself, which delivers deferred requests.
    pub const GATEWAY: Self = Self {
        caller: Caller(0),
        address: None,
        network: IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    };

    /// Its address, which unlike a key it cannot make up.
    pub fn source(self) -> Caller {
        self.address.unwrap_or(self.caller)
    }

    /// The caller of a request from `client`, as `per` defines one.
    pub fn of(per: &Per, head: &Parts, client: IpAddr) -> Self {
        let (hasher, network) = (FixedState::default(), network(client));
        let (address, key) = (
            Caller(hasher.hash_one(network)),
            key(per, head, &hasher).map(Caller),
        );
        Self {
            caller: key.unwrap_or(address),
            address: key.filter(|_| *per != Per::Route).and(Some(address)),
            network,
        }
    }
}

/// A hash of what names the caller. A request that lacks it is known by its address.
pub(super) fn key(per: &Per, head: &Parts, hasher: &impl BuildHasher) -> Option<u64> {
    match per {
        Per::Route => Some(0),
        Per::ClientIp => None,
        Per::Header(name) => Some(hasher.hash_one(head.headers.get(&name.0)?)),
        Per::Query(name) => {
            let mut pairs = form_urlencoded::parse(head.uri.query()?.as_bytes());
            Some(hasher.hash_one(pairs.find(|(key, _)| *key == **name)?.1))
        }
        Per::Cookie(name) => Some(hasher.hash_one(cookies(&head.headers, name).next()?)),
    }
}

/// One IPv6 subscriber holds a whole /64.
pub(super) fn network(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V4(_) => client,
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
    }
}

/// Whether an address cannot be reached from the internet. Clusters also use 100.64.0.0/10.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => {
            it.is_private() || it.is_loopback() || matches!(it.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(it) => it.is_loopback() || it.is_unique_local(),
    }
}
