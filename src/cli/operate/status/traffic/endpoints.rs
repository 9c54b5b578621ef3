//! The endpoints that are in trouble.

use std::io;

use super::{breaker, millis};
use crate::cli::operate::screen::{self, line, or_dash};
use crate::gateway::{RouteStatus, Status};
use crate::guards::breakers::BreakerStatus;
use crate::guards::shedder::EndpointReport;

/// A limit may shed hundreds of endpoints at once, and the rest of the status should stay in sight.
const MAX_ROWS: usize = 20;

struct Troubled<'a> {
    route: &'a str,
    shape: &'a str,
    /// Missing if the controller has not seen it, or no longer keeps it.
    control: Option<&'a EndpointReport>,
    breaker: Option<&'a BreakerStatus>,
}

pub(super) fn table(status: &Status) -> io::Result<()> {
    let of_route = |route| troubled(route, status);
    let mut all: Vec<_> = status.routes.iter().flat_map(of_route).collect();
    all.sort_by_key(|it| it.breaker.is_none() && it.cap().is_none());
    let header = [
        "ENDPOINT",
        "ROUTE",
        "STATE",
        "IN FLIGHT",
        "TIME",
        "BASELINE",
        "BREAKER",
    ];
    screen::table(header, all.iter().take(MAX_ROWS).map(Troubled::row))?;
    match all.len().saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => line(format!("and {more} more; --json has every endpoint")),
    }
}

fn troubled<'a>(route: &'a RouteStatus, status: &'a Status) -> Vec<Troubled<'a>> {
    let report = status.overload.routes.get(&route.name);
    let endpoints = report.map_or(&[][..], |it| &it.endpoints);
    let broken = route.endpoint_breakers.iter().filter_map(|breaker| {
        let shape = breaker.endpoint.as_deref()?;
        Some(Troubled {
            route: &route.name,
            shape,
            control: endpoints.iter().find(|it| it.shape == shape),
            breaker: Some(breaker),
        })
    });
    let mut troubled: Vec<_> = broken.collect();
    let held = endpoints
        .iter()
        .filter(|it| it.shedding || it.cap.is_some());
    let held = held.filter(|it| troubled.iter().all(|other| other.shape != it.shape));
    let held = held.map(|it| Troubled {
        route: &route.name,
        shape: &it.shape,
        control: Some(it),
        breaker: None,
    });
    troubled.extend(held.collect::<Vec<_>>());
    troubled
}

impl Troubled<'_> {
    fn cap(&self) -> Option<f64> {
        self.control?.cap
    }

    fn row(&self) -> [String; 7] {
        let state = match (self.cap(), self.control) {
            (Some(_), _) => "CONTAINED",
            (None, Some(control)) if control.shedding => "SHEDDING",
            _ => "FAILING",
        };
        let in_flight = self.control.map(|control| match control.cap {
            Some(cap) => format!("{}, cap {cap:.0}", control.in_flight),
            None => control.in_flight.to_string(),
        });
        let time = |seconds: Option<f64>| millis(seconds.map(|it| it * 1000.0));
        [
            self.shape.to_owned(),
            self.route.to_owned(),
            state.to_owned(),
            or_dash(in_flight),
            time(self.control.and_then(|it| it.response_time_seconds)),
            time(self.control.and_then(|it| it.baseline_seconds)),
            or_dash(self.breaker.map(breaker)),
        ]
    }
}
