//! Who the client is, and how the upstream is told of that and of the request's id.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::headers::reads_as;
use crate::fields::REQUEST_ID;
use crate::fields::address;
use crate::fields::for_parameter;
use crate::fields::tokens;
use crate::policy::Network;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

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
    [FOR, PROTO, FORWARDED, REAL_IP]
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
    host: Option<&HeaderValue>,
) -> IpAddr {
    let proto = HeaderValue::from_static(if tls { "https" } else { "http" });
    headers.entry(PROTO).or_insert(proto);
    if let Some(host) = host {
        headers.entry(HOST).or_insert_with(|| host.clone());
    }
    if !peer.is_trusted(trusted) {
        headers.insert(FOR, peer.text.clone());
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

/// Gives a request an id, unless it has one.
pub(crate) fn identify(headers: &mut HeaderMap) {
    let id = headers.entry(REQUEST_ID);
    if !matches!(&id, http::header::Entry::Occupied(sent) if !sent.get().is_empty()) {
        let mut digits = [0; 32];
        let _ = hex::encode_to_slice(fastrand::u128(..).to_ne_bytes(), &mut digits);
        if let Ok(fresh) = HeaderValue::from_bytes(&digits) {
            match id {
                http::header::Entry::Occupied(mut empty) => drop(empty.insert(fresh)),
                http::header::Entry::Vacant(none) => drop(none.insert(fresh)),
            }
        }
    }
}
