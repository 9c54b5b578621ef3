//! Who the client is, and how the upstream is told of that.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::added::Added;
use super::headers::reads_as;
use crate::fields::address;
use crate::fields::for_parameter;
use crate::fields::tokens;
use crate::fields::{FORWARDED_FOR as FOR, FORWARDED_HOST, FORWARDED_PROTO};
use crate::policy::Network;

const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Who is at the other end of a connection.
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    /// The address, ready for `X-Forwarded-For`.
    text: HeaderValue,
    /// A TCP load balancer that names no client still passes on whatever headers one sends.
    hides_client: bool,
}

impl Peer {
    pub(crate) fn new(address: IpAddr) -> Self {
        let address = address.to_canonical();
        let text = address.to_string().try_into();
        Self {
            address,
            text: text.unwrap_or(HeaderValue::from_static("unknown")),
            hides_client: false,
        }
    }

    /// An unnamed client behind the balancer at `address`.
    pub(crate) fn behind(address: IpAddr) -> Self {
        Self {
            hides_client: true,
            ..Self::new(address)
        }
    }

    pub(crate) fn is_trusted(&self, trusted: &[Network]) -> bool {
        !self.hides_client && Network::any_holds(trusted, self.address)
    }
}

/// Whether a header says where a request came from, and so may come only from a trusted proxy.
pub(crate) fn is_claim(name: &str) -> bool {
    reads_as(name, "x-forwarded-") || reads_as(name, "x-real-ip") || name == "forwarded"
}

/// Whether a header says that a proxy has sent the request for someone else.
pub(crate) fn names_a_client(name: &str) -> bool {
    [FOR, FORWARDED_PROTO, FORWARDED, REAL_IP]
        .iter()
        .any(|it| it.as_str() == name)
}

/// Adds this hop to the headers, from which an untrusted peer's claims have been removed, and
/// returns the client's address: the nearest one that is not a trusted proxy.
pub(crate) fn extend(
    headers: &mut HeaderMap,
    peer: &Peer,
    tls: bool,
    trusted: &[Network],
    added: &mut Added,
) -> IpAddr {
    let is_trusted = peer.is_trusted(trusted);
    let lacks = |name| !(is_trusted && headers.contains_key(name));
    added.scheme = lacks(FORWARDED_PROTO).then_some(if tls { "https" } else { "http" });
    added.repeats_host = lacks(FORWARDED_HOST);
    if !is_trusted {
        added.client = Some(peer.text.clone());
        return peer.address;
    }
    let chain: Vec<_> = if headers.contains_key(FOR) {
        tokens(headers, &FOR).map(address).collect()
    } else {
        tokens(headers, &FORWARDED)
            .map(|element| address(for_parameter(element)?))
            .collect()
    };
    let mut nearest = peer.address;
    for hop in chain.into_iter().rev().map_while(|hop| hop) {
        if Network::any_holds(trusted, nearest) {
            nearest = hop;
        }
    }
    if headers.contains_key(FORWARDED) {
        let element = match peer.address {
            IpAddr::V4(peer) => format!("for={peer}"),
            IpAddr::V6(peer) => format!("for=\"[{peer}]\""),
        };
        append(headers, FORWARDED, element.as_bytes());
    }
    if !headers.contains_key(FOR) && nearest != peer.address {
        append(headers, FOR, nearest.to_string().as_bytes());
    }
    append(headers, FOR, peer.text.as_bytes());
    nearest
}

/// As one line, since many servers read only the first.
fn append(headers: &mut HeaderMap, name: HeaderName, item: &[u8]) {
    let items: Vec<_> = headers
        .get_all(&name)
        .iter()
        .map(HeaderValue::as_bytes)
        .chain([item])
        .collect();
    if let Ok(line) = HeaderValue::from_bytes(&items.join(&b", "[..])) {
        headers.insert(name, line);
    }
}
