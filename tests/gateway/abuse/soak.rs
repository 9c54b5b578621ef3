//! Surges, upstream restarts and reloads, over and over. CI skips it.
//!
//! `docs/testing.md` has its command, and `CORELANE_TEST_SOAK_SECONDS` sets its length.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{recovers, setting};
use crate::proxy::kit::{inspect, memory, outlast};
use crate::support::{Gateway, Setup, client, header};

const ROUND_SECONDS: u64 = 10;
const PAYERS: usize = 4;
const SURGE: usize = 150;
const POLICY: &str = "
upstreams: { shop: { servers: SERVERS } }
routes:
  pay: { match: { path: /pay }, upstream: shop, class: core }
  browse:
    { match: { path: /browse/** }, upstream: shop, class: auxiliary, timeout: TIMEOUT,
      fallback: [{ cached: {} }, { static: { body: '[]' } }] }
";

/// Each payment that a server has seen.
type Ledger = Arc<Mutex<Vec<String>>>;

/// A server that can do 200 requests a second.
struct Server {
    address: SocketAddr,
    stop: CancellationToken,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    async fn start(address: SocketAddr, ledger: &Ledger) -> Self {
        let (ledger, workers) = (ledger.clone(), Arc::new(Semaphore::new(4)));
        let app = Router::new().fallback(async move |payment: String| {
            ledger
                .lock()
                .extend((!payment.is_empty()).then_some(payment));
            let _working = workers.acquire().await;
            outlast(20).await;
            "x".repeat(1000)
        });
        let (listener, stop) = (
            TcpListener::bind(address).await.unwrap(),
            CancellationToken::new(),
        );
        let address = listener.local_addr().unwrap();
        let serving =
            axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned());
        Self {
            address,
            stop,
            task: tokio::spawn(serving.into_future()),
        }
    }

    async fn restart(&mut self, ledger: &Ledger) {
        self.stop.cancel();
        (&mut self.task).await.unwrap().unwrap();
        outlast(500).await;
        *self = Self::start(self.address, ledger).await;
    }
}

#[derive(Default)]
struct Payments {
    sent: Cell<u64>,
    /// By `Corelane-Reason`.
    unpaid: RefCell<BTreeMap<String, u64>>,
}

impl Payments {
    async fn keep_paying(&self, gateway: &Gateway, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            let payment = self.sent.replace(self.sent.get() + 1).to_string();
            let response = gateway
                .request("POST", "/pay")
                .body(payment)
                .send()
                .await
                .unwrap();
            if response.status() != 200 {
                *self
                    .unpaid
                    .borrow_mut()
                    .entry(header(&response, "corelane-reason").into())
                    .or_default() += 1;
            }
            response.bytes().await.unwrap();
            outlast(20).await;
        }
    }
}

/// Shoppers who each make a connection of their own, and give up on a slow answer.
async fn browse(gateway: &Gateway, shoppers: usize, seconds: u64) {
    let impatient = client()
        .timeout(Duration::from_millis(300))
        .build()
        .unwrap();
    let shoppers = (0..shoppers).map(async |_| {
        loop {
            let request = impatient.get(format!("{}/browse/{}", gateway.url, fastrand::u32(..500)));
            let _ = async { request.send().await?.bytes().await }.await;
            outlast(100).await;
        }
    });
    let _ = tokio::time::timeout(Duration::from_secs(seconds), join_all(shoppers)).await;
}

#[tokio::test]
#[ignore = "takes 15 minutes"]
async fn soak() {
    let rounds = (setting("CORELANE_TEST_SOAK_SECONDS", 900) / ROUND_SECONDS).max(2);
    let (ledger, any) = (Ledger::default(), ([127, 0, 0, 1], 0).into());
    let mut servers = [
        Server::start(any, &ledger).await,
        Server::start(any, &ledger).await,
    ];
    let urls = format!(
        "{:?}",
        servers
            .each_ref()
            .map(|server| format!("http://{}", server.address))
    );
    let policy = |round| {
        POLICY
            .replace("SERVERS", &urls)
            .replace("TIMEOUT", &format!("{}s", 2 + round % 2))
    };
    let gateway = Setup::new(&policy(1))
        .under(&["prlimit", "--nofile=1024"])
        .start()
        .await;
    let (payments, mut samples) = (Payments::default(), Vec::new());
    println!("round   MiB  descriptors  in flight (surge, after)  payments  unpaid");
    for round in 0..rounds {
        let stop = CancellationToken::new();
        let in_flight = async || {
            gateway.route_status("browse").await["traffic"]["in_flight"]
                .as_u64()
                .unwrap()
        };
        let changes = async {
            outlast(1000).await;
            let busy = in_flight().await;
            servers[usize::from(round % 2 == 0)].restart(&ledger).await;
            gateway.reload(&policy(round)).await;
            busy
        };
        let day = async {
            let (busy, ()) = tokio::join!(changes, browse(&gateway, SURGE, ROUND_SECONDS / 2));
            browse(&gateway, SURGE / 15, ROUND_SECONDS / 2).await;
            stop.cancel();
            busy
        };
        let (busy, _) = tokio::join!(
            day,
            join_all((0..PAYERS).map(|_| payments.keep_paying(&gateway, &stop)))
        );
        crate::proxy::kit::settled(&gateway).await;
        let (mib, open) = (
            memory(&gateway),
            inspect(&gateway, sysinfo::Process::open_files).unwrap(),
        );
        let (left, sent, unpaid) = (
            in_flight().await,
            payments.sent.get(),
            payments.unpaid.borrow().clone(),
        );
        println!("{round:5} {mib:5} {open:12} {busy:18} {left:6} {sent:9}  {unpaid:?}");
        samples.push((mib, open));
    }

    let (early, late) = samples.split_at(samples.len().div_ceil(3));
    let peak = |part: &[(u64, usize)]| {
        part.iter()
            .fold((0, 0), |most, own| (own.0.max(most.0), own.1.max(most.1)))
    };
    assert!(peak(late).0 < peak(early).0 + 16 && peak(late).1 < peak(early).1 + 64);
    // A payment that meets a server closing its connection may have been read, so it must fail.
    let mut unpaid = payments.unpaid.take();
    assert!(unpaid.remove("upstream-error").unwrap_or(0) <= rounds && unpaid.is_empty());
    let seen = ledger.lock().clone();
    assert_eq!(
        seen.iter().collect::<HashSet<_>>().len(),
        seen.len(),
        "a payment was sent twice"
    );
    let mut gateway = gateway;
    gateway.client = client().build().unwrap();
    recovers(&gateway).await;
    assert!(gateway.stop(Signal::TERM).await.0.success());
}
