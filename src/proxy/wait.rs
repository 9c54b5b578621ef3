//! The wait for response headers, and whose fault it is when they are late.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use http::Response;
use hyper::body::Incoming;
use tokio::time::{timeout, timeout_at};

use super::exchange::{Exchange, Miss};
use crate::clock;
use crate::upstream::{Lease, Progress, SendError};

/// How often an unfinished upload is looked at. One that outlasts the first look is slow.
const UPLOAD_TICK: Duration = Duration::from_millis(100);

impl Exchange<'_> {
    /// Waits for the response headers. While the client is uploading the timeout does not run; it
    /// bounds how long the upstream may leave the upload unread instead.
    pub(super) async fn response(
        &mut self,
        lease: &mut Lease,
        sent: impl Future<Output = Result<Response<Incoming>, SendError>>,
    ) -> Result<Response<Incoming>, Miss> {
        let upload = &self.request.upload;
        let mut sent = pin!(sent);
        let mut response = poll_fn(|cx| {
            lease.drive(cx, |cx| sent.as_mut().poll(cx)).map_err(|error| {
                tracing::debug!(upstream = &*self.target.upstream.name, cause = ?error.cause, "an attempt failed");
                match upload.progress() {
                    Some(Progress::Broken) => Miss::ClientFailed,
                    _ if error.unprocessed => Miss::Unprocessed,
                    _ => Miss::Broken,
                }
            })
        });
        while upload.is_unfinished() {
            let step = poll_fn(|cx| match std::pin::Pin::new(&mut response).poll(cx) {
                Poll::Pending if upload.poll_finished(cx).is_pending() => Poll::Pending,
                Poll::Pending => Poll::Ready(None),
                Poll::Ready(response) => Poll::Ready(Some(response)),
            });
            match timeout(UPLOAD_TICK, step).await {
                Ok(Some(response)) => return response,
                Ok(None) => {
                    if let Some(call) = &mut self.visit.call {
                        call.uploaded(clock::now());
                    }
                }
                Err(_) => self.slow_upload(clock::now())?,
            }
        }
        timeout_at(self.due().into(), response)
            .await
            .unwrap_or(Err(Miss::TimedOut))
    }

    fn slow_upload(&mut self, now: Instant) -> Result<(), Miss> {
        if let Some(call) = &mut self.visit.call {
            call.uploading(now);
        }
        let timeout = self.route.spec.timeout.0;
        self.deadline = match self.request.upload.progress() {
            Some(Progress::Flowing(since)) => self.deadline.max(since + timeout),
            Some(Progress::Starved(since))
                if now >= since + self.route.common.limits.stalled_body.0 =>
            {
                return Err(Miss::ClientFailed);
            }
            Some(Progress::Broken) => return Err(Miss::ClientFailed),
            Some(Progress::Starved(_) | Progress::Finished(_)) | None => {
                now + timeout + UPLOAD_TICK
            }
        };
        if now >= self.due() {
            Err(Miss::TimedOut)
        } else {
            Ok(())
        }
    }
}
