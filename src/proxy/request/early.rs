//! A server may answer before it has read the request. After a success it still expects the rest
//! (RFC 9110, section 7.5).

use std::future::poll_fn;
use std::time::Duration;

use http::StatusCode;
use tokio::time::timeout;

use crate::upstream::Lease;
use crate::upstream::Upload;

/// Redirects count, since frameworks answer a successful POST with one.
pub(super) fn wants_rest(status: StatusCode) -> bool {
    status.is_success() || status.is_redirection()
}

/// Sends until the request has ended or either side has broken it off. False if it stalls instead.
pub(super) async fn send_rest(lease: &mut Lease, upload: &Upload, patience: Duration) -> bool {
    loop {
        let before = upload.progress();
        let sent = poll_fn(|cx| lease.poll_sent(upload, cx));
        if timeout(patience, sent).await.is_ok() {
            return true;
        } else if upload.progress() == before {
            return false;
        }
    }
}
