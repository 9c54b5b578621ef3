//! `/metrics`. It needs no token and can run to megabytes, so unread answers must not pile up.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::AdminState;
use super::listener::HangUp;
use super::problem::ApiError;

/// The most answers in memory. Further callers wait.
pub(super) const MAX_SCRAPES: usize = 8;
/// How long a caller has to read its answer.
const READ_TIME: Duration = Duration::from_secs(30);

/// An answer, which hyper drops once it is written.
struct Scrape {
    text: String,
    _room: OwnedSemaphorePermit,
    _unread: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Scrape {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

pub(super) async fn metrics(
    State(admin): State<AdminState>,
    Extension(hang_up): Extension<HangUp>,
) -> Result<Response, ApiError> {
    let room = admin.scrapes.clone().acquire_owned().await;
    let text = admin.in_turn(&admin.metrics_turn, |gateway| {
        gateway.telemetry.prometheus()
    });
    let (unread, read) = oneshot::channel();
    let scrape = Scrape {
        text: text.await?,
        _room: room.map_err(ApiError::unavailable)?,
        _unread: unread,
    };
    tokio::spawn(async move {
        if tokio::time::timeout(READ_TIME, read).await.is_err() {
            hang_up.0.cancel();
        }
    });
    let format = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((format, Bytes::from_owner(scrape)).into_response())
}
