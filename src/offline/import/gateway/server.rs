//! What the application did besides routing: its port, TLS and authentication.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::offline::import::draft::Draft;
use crate::offline::import::spring;
use crate::offline::import::tree::ConfigNode;
use crate::policy::Admin;

/// Called once the gateway's routes, if any, are in the draft. `filters_authenticate` if any
/// of them has a filter that checks who is calling.
pub(super) fn convert(config: &ConfigNode, filters_authenticate: bool, draft: &mut Draft) {
    if config.at("spring.security").is_some() {
        draft.warnings.push("the source authenticates requests (spring.security), and this policy does NOT: it forwards them all. Keep whatever authenticates in front of corelane, or in each service");
    } else if filters_authenticate {
        draft.warnings.push("the source authenticates requests (in the filters that the routes' to-dos name), and this policy does NOT: it forwards them all. Keep whatever authenticates in front of corelane, or in each service");
    }
    let plain = config.text("server.ssl.enabled").and_then(spring::boolean) == Some(false);
    if config.at("server.ssl").is_some() && !plain {
        draft.warnings.push("the source serves TLS (server.ssl), and this policy does NOT. Export the certificate and its key as PEM, and add `tls: { cert: FILE, key: FILE }`");
    }
    if draft.routes.is_empty() {
        if config.text("server.port").is_some() {
            (draft.notes)
                .dropped("server.port: the source is no gateway, so the port stays its service's");
        }
        return;
    }
    let is_read = |node: &&ConfigNode| ["port", "address", "ssl"].iter().any(|key| node.is(key));
    for node in config.below("server").iter().filter(|node| !is_read(node)) {
        (draft.notes).dropped(format!("server.{}: not imported", node.key));
    }
    let Some(port) = config.text("server.port") else {
        return;
    };
    let is_free = |port: &u16| ![0, Admin::default().listen.0.port()].contains(port);
    let Some(port) = port.parse().ok().filter(is_free) else {
        return (draft.notes).dropped("server.port: not a fixed port that is free for clients");
    };
    let host: IpAddr = match config.text("server.address") {
        _ if !draft.warnings.is_empty() => Ipv4Addr::LOCALHOST.into(),
        Some(address) => address.parse().unwrap_or(Ipv4Addr::LOCALHOST.into()),
        None => Ipv4Addr::UNSPECIFIED.into(),
    };
    let listen = *draft.listen.insert(SocketAddr::new(host, port));
    if draft.warnings.is_empty() {
        draft
            .notes
            .exact(format!("server.port -> listen: {listen}"));
    } else {
        draft.notes.todo(format!(
            "server.port -> listen: {listen}, for this machine only; open it to others once the warnings are dealt with"
        ));
    }
}
