//! The wait for response headers, and whose fault it is when they are late.

use std::future::poll_fn;

use std::task::Poll;
use std::time::{Duration, Instant};

use http::response::Parts;

use tokio::time::{timeout, timeout_at};

use super::Exchange;
use super::NoAnswer;
use crate::clock;
use crate::upstream::Lease;
use crate::upstream::Progress;
use crate::upstream::SendError;

/// An upload that takes longer than this is paced by its client.
const FIRST_LOOK: Duration = Duration::from_millis(5);
/// How often it is looked at after that.
const UPLOAD_TICK: Duration = Duration::from_millis(100);

impl Exchange<'_> {
    /// Waits for the response headers. While the client is uploading the timeout does not run; it
    /// bounds how long the upstream may leave the upload unread instead.
    pub(super) async fn response(&mut self, lease: &mut Lease) -> Result<Parts, NoAnswer> {
        if self.request.upload.is_unfinished()
            && let Some(early) = Box::pin(self.upload(lease)).await?
        {
            return Ok(early);
        }
        let response = timeout_at(self.due().into(), poll_fn(|cx| lease.poll_response(cx))).await;
        response
            .or(Err(NoAnswer::TimedOut))?
            .map_err(|error| self.missed(&error))
    }

    /// Waits for the end of the upload, or for a response that comes before it.
    async fn upload(&mut self, lease: &mut Lease) -> Result<Option<Parts>, NoAnswer> {
        let mut tick = FIRST_LOOK;
        loop {
            let step = poll_fn(|cx| match lease.poll_response(cx) {
                Poll::Pending => self.request.upload.poll_finished(cx).map(|()| None),
                Poll::Ready(response) => Poll::Ready(Some(response)),
            });
            match timeout(std::mem::replace(&mut tick, UPLOAD_TICK), step).await {
                Ok(Some(response)) => {
                    return response.map(Some).map_err(|error| self.missed(&error));
                }
                Ok(None) => break,
                Err(_) => self.slow_upload(clock::now())?,
            }
        }
        if let Some(call) = &mut self.accounts.call {
            call.uploaded(clock::now());
        }
        Ok(None)
    }

    pub(super) fn missed(&self, error: &SendError) -> NoAnswer {
        tracing::debug!(upstream = &*self.target.upstream.name, cause = %error, "an attempt failed");
        match error {
            _ if self.request.upload.progress() == Some(Progress::Broken) => NoAnswer::ClientFailed,
            SendError::Unprocessed(_) => NoAnswer::Unprocessed,
            SendError::Broken(_) => NoAnswer::Broken,
            SendError::Malformed(_) => NoAnswer::Malformed,
        }
    }

    fn slow_upload(&mut self, now: Instant) -> Result<(), NoAnswer> {
        if let Some(call) = &mut self.accounts.call {
            call.uploading(now);
        }
        let (timeout, stalled) = (self.timeout, self.route.common.limits.stalled_body.0);
        self.deadline = match self.request.upload.progress() {
            Some(Progress::Flowing(since)) if now >= since + stalled => {
                return Err(NoAnswer::TimedOut);
            }
            Some(Progress::Flowing(since)) => self.deadline.max(since + timeout),
            Some(Progress::Starved(since)) if now >= since + stalled => {
                return Err(NoAnswer::ClientFailed);
            }
            Some(Progress::Broken) => return Err(NoAnswer::ClientFailed),
            Some(Progress::Starved(_) | Progress::Finished(_)) | None => {
                now + timeout + UPLOAD_TICK
            }
        };
        if now >= self.due() {
            Err(NoAnswer::TimedOut)
        } else {
            Ok(())
        }
    }
}
