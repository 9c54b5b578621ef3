//! Who a request is from.

use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::quality::FixedState;

use crate::admission::overload::Caller;

/// The caller at an address, which every replica names alike.
pub fn of(client: IpAddr) -> Caller {
    Caller(FixedState::default().hash_one(network(client)))
}

/// One IPv6 subscriber holds a whole /64.
pub(super) fn network(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V4(_) => client,
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
    }
}
