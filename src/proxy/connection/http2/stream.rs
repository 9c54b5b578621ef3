//! One HTTP/2 stream: its request is handled in a task of its own, by which it can be cut.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, DATE, TE};
use http::{HeaderValue, Request, Response};
use http_body::{Body, Frame};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;

use crate::clock;
use crate::proxy::context::active::Active;
use crate::proxy::context::client::Client;
use crate::proxy::request::answer::Answer;
use crate::proxy::request::handle::handle;
use crate::upstream::Arriving;

pub(super) fn start(
    client: &Rc<Client>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) {
    let (head, body) = request.into_parts();
    let (body, active) = (
        Arriving::of_stream(body, &head.headers),
        Active::begin(client),
    );
    let place = active.place();
    let mut handling = handle(active, Request::from_parts(head, body));
    place.runs_in(&tokio::task::spawn_local(async move {
        let unless_reset = poll_fn(|cx| match handling.poll_unpin(cx) {
            Poll::Ready(Ok(response)) => Poll::Ready(Some(response)),
            Poll::Pending => respond.poll_reset(cx).map(|_| None),
        });
        let begun = match unless_reset.await {
            Some(response) => begin(&mut respond, response),
            None => return,
        };
        drop(handling);
        let is_sent = match begun {
            Ok(Some((stream, body))) => Box::pin(send_body(stream, body)).await.is_some(),
            begun => begun.is_ok(),
        };
        if !is_sent {
            respond.send_reset(Reason::INTERNAL_ERROR);
        }
    }));
}

/// Sends the head, and a body that is whole. Gives back any other, with the stream that it goes to.
fn begin(
    respond: &mut SendResponse<Bytes>,
    response: Response<Answer>,
) -> Result<Option<(SendStream<Bytes>, Answer)>, h2::Error> {
    let (mut head, body) = response.into_parts();
    // HTTP/2 forbids it here, and of its kind it is the only one that a policy can set.
    head.headers.remove(TE);
    if !head.headers.contains_key(DATE) {
        head.headers.extend(date().map(|date| (DATE, date)));
    }
    let is_empty = body.is_end_stream();
    if let Some(length) = body.size_hint().exact().filter(|_| !is_empty) {
        (head.headers.entry(CONTENT_LENGTH)).or_insert_with(|| length.into());
    }
    let mut stream = respond.send_response(Response::from_parts(head, ()), is_empty)?;
    match body {
        _ if is_empty => Ok(None),
        Answer::Whole {
            data,
            trailers: None,
        } => stream.send_data(data, true).map(|()| None),
        rest => Ok(Some((stream, rest))),
    }
}

/// None if the body breaks, or the client resets the stream.
async fn send_body(mut stream: SendStream<Bytes>, mut body: Answer) -> Option<()> {
    loop {
        let frame = poll_fn(|cx| match stream.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => (Pin::new(&mut body).poll_frame(cx)).map(|it| it.transpose().ok()),
        });
        let data = match frame.await?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(last)) => return stream.send_trailers(last.into_trailers().ok()?).ok(),
            None => return stream.send_data(Bytes::new(), true).ok(),
        };
        if !data.is_empty() {
            room(&mut stream).await?;
        }
        let is_last = body.is_end_stream();
        stream.send_data(data, is_last).ok()?;
        if is_last {
            return Some(());
        }
    }
}

/// Waits until the client has room for a byte. h2 holds whatever it is given beyond that, so this
/// is what keeps a slow client's answer out of memory.
async fn room(stream: &mut SendStream<Bytes>) -> Option<()> {
    stream.reserve_capacity(1);
    poll_fn(|cx| {
        while stream.capacity() == 0 {
            if !matches!(ready!(stream.poll_capacity(cx)), Some(Ok(_))) {
                return Poll::Ready(None);
            }
        }
        Poll::Ready(Some(()))
    })
    .await
}

fn date() -> Option<HeaderValue> {
    let now = Timestamp::try_from(clock::wall()).ok()?;
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now);
    date.ok()?.try_into().ok()
}
