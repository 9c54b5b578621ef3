//! A shop with finite capacity, which behaves as a thread-pool server does: requests wait their
//! turn for a worker, and the work is done even if the customer has left.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::catalog::{COUPONS, ENDPOINTS, GUEST, INTELLIGENCE};

pub(super) const WORKERS: usize = 32;
/// Requests that may wait for a worker. Any more get 503.
const BACKLOG: usize = 1000;
const SLOW_LOOKUP: Duration = Duration::from_secs(8);

/// What is wrong with the shop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ShopFault {
    SlowLookup,
    CouponsFail,
}

pub(super) struct Shop {
    workers: Semaphore,
    /// One for each request that is being worked on or waits.
    places: Arc<Semaphore>,
    fault: Mutex<Option<ShopFault>>,
}

/// How full a shop is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Occupancy {
    pub(super) busy: usize,
    pub(super) waiting: usize,
}

impl Default for Shop {
    fn default() -> Self {
        Self {
            workers: Semaphore::new(WORKERS),
            places: Arc::new(Semaphore::new(WORKERS + BACKLOG)),
            fault: Mutex::new(None),
        }
    }
}

impl Shop {
    pub(super) fn suffer(&self, fault: Option<ShopFault>) {
        *self.fault.lock() = fault;
    }

    pub(super) fn occupancy(&self) -> Occupancy {
        let inside = WORKERS + BACKLOG - self.places.available_permits();
        Occupancy {
            busy: inside.min(WORKERS),
            waiting: inside.saturating_sub(WORKERS),
        }
    }

    /// Serves one request. Dropping the future does not call the work off.
    pub(super) async fn handle(self: Arc<Self>, endpoint: usize) -> StatusCode {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            return StatusCode::SERVICE_UNAVAILABLE;
        };
        let work = tokio::spawn(async move {
            let _held = (place, self.workers.acquire().await);
            let usual = ENDPOINTS[endpoint].work;
            let fault = *self.fault.lock();
            let (time, status) = match (fault, endpoint) {
                (Some(ShopFault::SlowLookup), INTELLIGENCE) => (SLOW_LOOKUP, StatusCode::OK),
                (Some(ShopFault::CouponsFail), COUPONS) => {
                    (usual, StatusCode::INTERNAL_SERVER_ERROR)
                }
                _ => (usual.mul_f64(0.7 + 0.6 * fastrand::f64()), StatusCode::OK),
            };
            tokio::time::sleep(time).await;
            status
        });
        work.await.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub(super) fn router(self: &Arc<Self>) -> Router {
        let mut router = Router::new();
        for (index, endpoint) in ENDPOINTS.iter().enumerate() {
            let shop = self.clone();
            let handler = async move |uri: Uri, _body: Bytes| {
                let status = shop.handle(index).await;
                let mut response = match status {
                    StatusCode::OK => json(endpoint.answer),
                    _ => status.into_response(),
                };
                if uri.path().ends_with(GUEST) {
                    let never = HeaderValue::from_static("no-store");
                    response.headers_mut().insert(CACHE_CONTROL, never);
                }
                response
            };
            let method = endpoint.method.clone().try_into();
            let method = method.unwrap_or(MethodFilter::GET);
            router = router.route(endpoint.path, on(method, handler));
        }
        router
    }
}

/// The service that stands in for recommendations.
pub(super) fn lite() -> Router {
    let bestsellers = async || json(r#"{"items":["green tea","mug"]}"#);
    Router::new().route("/bestsellers", get(bestsellers))
}

fn json(body: &str) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}

/// Serves `app` on a loopback port of the system's choice.
pub(super) fn serve(app: Router, runtime: &Handle) -> anyhow::Result<SocketAddr> {
    let _inside = runtime.enter();
    let listen = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        tokio::net::TcpListener::from_std(listener)
    };
    let listener = listen().context("cannot open a port for the shop")?;
    let address = listener.local_addr()?;
    runtime.spawn(async move { axum::serve(listener, app).await });
    Ok(address)
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::demo::catalog::PAY;

    #[tokio::test(start_paused = true)]
    async fn work_outlasts_its_customer_and_the_backlog_is_bounded() {
        let shop = Arc::<Shop>::default();
        shop.suffer(Some(ShopFault::SlowLookup));
        for _ in 0..WORKERS + BACKLOG {
            let left = timeout(Duration::ZERO, shop.clone().handle(INTELLIGENCE)).await;
            assert!(left.is_err());
        }
        let (busy, waiting) = (WORKERS, BACKLOG);
        assert_eq!(shop.occupancy(), Occupancy { busy, waiting });
        assert_eq!(shop.clone().handle(PAY).await, 503);

        shop.suffer(None);
        sleep(2 * SLOW_LOOKUP).await;
        assert_eq!(shop.occupancy(), Occupancy::default());
        assert_eq!(shop.handle(PAY).await, 200);
    }
}
