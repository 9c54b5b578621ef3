//! Each upstream's servers.

use std::io;

use super::super::screen::{self, or_dash, span};
use crate::gateway::UpstreamStatus;
use crate::guards::shedder::{ServerStatus, Trouble};

pub(super) fn table(upstreams: &[UpstreamStatus]) -> io::Result<()> {
    let header = [
        "SERVER",
        "OF",
        "STATE",
        "FOR",
        "IN FLIGHT",
        "RESPONSE TIME",
        "WHY",
    ];
    let rows = upstreams.iter().flat_map(|upstream| {
        let servers = upstream.servers.iter();
        servers.map(|server| row(&upstream.name, server))
    });
    screen::table(header, rows)
}

fn row(upstream: &str, server: &ServerStatus) -> [String; 7] {
    let state = match server.trouble {
        Some(Trouble::Unreachable) => "UNREACHABLE",
        Some(Trouble::NotReady) => "NOT READY",
        Some(Trouble::Late) => "LATE",
        Some(Trouble::Failing) => "FAILING",
        None if server.warming => "warming",
        None => "well",
    };
    let millis = |seconds: f64| format!("{:.1}ms", seconds * 1000.0);
    [
        server.address.to_string(),
        upstream.into(),
        state.into(),
        span(server.state_seconds),
        server.in_flight.to_string(),
        or_dash(server.response_time_seconds.map(millis)),
        or_dash(server.why.as_ref()),
    ]
}
