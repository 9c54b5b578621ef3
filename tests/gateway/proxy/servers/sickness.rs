//! One sick server among three costs no payment, and comes back when it is well.

use std::time::Duration;

use futures_util::future::join_all;

use super::pod::{Pod, State, from, plan, served_by, server, three};
use crate::proxy::kit::{Plan, outlast, soon};
use crate::support::Gateway;

/// The time between payments, in milliseconds.
const GAP: u32 = 50;

#[derive(Clone, Copy, Debug)]
struct Clients {
    /// Whether an auxiliary request goes with every other payment.
    browse: bool,
    /// After how many milliseconds they leave.
    patience: u64,
    /// Whether they say so in a gRPC deadline.
    grpc: bool,
}

const PATIENT: Clients = Clients {
    browse: true,
    patience: 10_000,
    grpc: false,
};
const HURRIED: Clients = Clients {
    patience: 1500,
    ..PATIENT
};

impl Clients {
    async fn send(self, gateway: &Gateway, caller: u32, path: &str) -> Option<String> {
        let request = from(gateway, caller, path);
        served_by(if self.grpc {
            let request = request.header("content-type", "application/grpc");
            request.header("grpc-timeout", format!("{}m", self.patience))
        } else {
            request.timeout(Duration::from_millis(self.patience))
        })
        .await
    }

    /// Sends steady traffic, and gives the pod that served each payment.
    async fn pay(self, gateway: &Gateway, millis: u32) -> Vec<Option<String>> {
        let visit = async |number: u32| {
            outlast((number * GAP).into()).await;
            let browsing = async {
                if self.browse && number.is_multiple_of(2) {
                    outlast((GAP / 2).into()).await;
                    self.send(gateway, number, "/browse").await;
                }
            };
            tokio::join!(self.send(gateway, number, "/pay"), browsing).0
        };
        join_all((0..millis / GAP).map(visit)).await
    }
}

/// Pod `a` gets the `fault`. From `grace` milliseconds on it is avoided for one of `troubles`, or
/// with none of those it is used again.
#[derive(Clone, Copy, Debug)]
struct Case {
    fault: State,
    clients: Clients,
    grace: u32,
    troubles: &'static [&'static str],
}

impl Case {
    fn new(fault: State, clients: Clients, troubles: &'static [&'static str]) -> Self {
        Self {
            fault,
            clients,
            grace: 3000,
            troubles,
        }
    }

    /// With auxiliary traffic, and at the same time on another gateway without.
    async fn holds(self, settings: impl Fn(Plan) -> Plan) {
        let run = async |browse| {
            let (pods, clients) = (
                three().await,
                Clients {
                    browse,
                    ..self.clients
                },
            );
            let gateway = settings(plan(&pods)).start().await;
            Self { clients, ..self }.run(&gateway, &pods[0]).await;
        };
        tokio::join!(run(true), run(false));
    }

    async fn run(self, gateway: &Gateway, pod: &Pod) {
        let is_a = |pod: &Option<String>| pod.as_deref() == Some("a");
        assert!(self.clients.pay(gateway, 3000).await.iter().any(is_a));
        pod.set(self.fault);
        let looking = async {
            outlast((self.grace + 2000).into()).await;
            server(gateway, 0).await
        };
        let (payments, seen) = tokio::join!(self.clients.pay(gateway, self.grace + 2000), looking);
        let later = &payments[(self.grace / GAP) as usize..];
        let events = gateway.admin_text("/api/v1/events?kind=server").await;
        let names: String = payments
            .iter()
            .map(|it| it.as_deref().unwrap_or("-"))
            .collect();
        let story = format!("{self:?}\n{names}\n{seen}\n{events}");
        assert!(later.iter().all(Option::is_some), "{story}");
        if !self.troubles.is_empty() {
            assert!(!later.iter().any(is_a), "{story}");
            // A payment that waited for a connection to it would have moved on unseen.
            assert!(
                self.troubles.iter().any(|it| seen["trouble"] == *it),
                "{story}"
            );
            assert!(seen["state_seconds"].as_f64().unwrap() >= 2.0, "{story}");
            assert!(
                events.contains(seen["address"].as_str().unwrap()),
                "{story}"
            );
        }
        pod.set(State::Well);
        // Among forty sticky callers, some are sure to be its own.
        soon(async { while !self.clients.pay(gateway, 2000).await.iter().any(is_a) {} }).await;
    }
}

#[tokio::test]
#[ignore = "takes up to half a minute"]
async fn a_server_that_answers_no_syn_on_a_route_with_a_short_timeout() {
    let case = Case::new(State::Deaf, PATIENT, &["late", "unreachable"]);
    case.holds(|plan| plan.routes("timeout: 1s")).await;
}

#[tokio::test]
#[ignore = "takes up to half a minute"]
async fn a_server_that_answers_no_syn_while_clients_leave_first() {
    let case = Case::new(State::Deaf, HURRIED, &["late", "unreachable"]);
    case.holds(|plan| plan).await;
}

#[tokio::test]
#[ignore = "takes up to half a minute"]
async fn a_server_that_accepts_and_answers_nothing() {
    let case = Case::new(State::Stopped, HURRIED, &["late"]);
    case.holds(|plan| plan).await;
}

#[tokio::test]
#[ignore = "takes up to half a minute"]
async fn a_server_that_answers_nothing_to_its_sticky_callers() {
    let case = Case::new(State::Stopped, HURRIED, &["late"]);
    case.holds(|plan| plan.upstream("sticky: true")).await;
}

#[tokio::test]
#[ignore = "takes up to half a minute"]
async fn a_server_that_is_twenty_times_slower() {
    let case = Case::new(State::Slow, PATIENT, &["late"]);
    case.holds(|plan| plan).await;
}

#[tokio::test]
#[ignore = "takes up to half a minute"]
async fn a_server_whose_http2_connections_die_silently() {
    let case = Case::new(
        State::Severed,
        Clients {
            grpc: true,
            ..HURRIED
        },
        &[],
    );
    case.holds(|plan| plan.upstream("protocol: http2")).await;
}

#[tokio::test]
#[ignore = "takes up to half a minute"]
async fn a_server_whose_readiness_endpoint_says_503() {
    let case = Case {
        grace: 5000,
        ..Case::new(State::Unready, PATIENT, &["not-ready"])
    };
    case.holds(|plan| plan.upstream("health: /ready")).await;
}

#[tokio::test]
async fn one_client_whose_calls_fail_ejects_no_server() {
    for setting in ["sticky: false", "sticky: true"] {
        let pods = three().await;
        let gateway = plan(&pods).upstream(setting).start().await;
        PATIENT.pay(&gateway, 1000).await;
        let spoiling = async {
            for _ in 0..100 {
                assert_eq!(PATIENT.send(&gateway, 9999, "/pay?spoil=fail").await, None);
                outlast(10).await;
            }
        };
        tokio::join!(PATIENT.pay(&gateway, 3000), spoiling);
        let events = gateway.admin_text("/api/v1/events?kind=server").await;
        assert!(!events.contains("fails more"), "{setting}: {events}");
    }
}

#[tokio::test]
async fn one_client_whose_calls_hang_ejects_no_server() {
    let pods = three().await;
    let gateway = plan(&pods).upstream("sticky: true").start().await;
    PATIENT.pay(&gateway, 1000).await;
    let spoil = async |number: u64| {
        outlast(number * 30).await;
        HURRIED.send(&gateway, 9999, "/pay?spoil=hang").await
    };
    let others = async {
        for caller in 0..24 {
            assert!(PATIENT.send(&gateway, caller, "/pay").await.is_some());
            outlast(100).await;
        }
    };
    tokio::join!(others, join_all((0..40).map(spoil)));
    let events = gateway.admin_text("/api/v1/events?kind=server").await;
    assert!(!events.contains("is avoided"), "{events}");
}
