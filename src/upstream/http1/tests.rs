use bytes::Bytes;

use super::response::{self, BodyPiece, Framing, Malformed};

/// `STATUS HEADERS|BODY|TRAILERS|END`, with the bytes arriving `step` at a time.
fn read(wire: &str, is_head: bool, step: usize) -> Result<String, Malformed> {
    let (mut pieces, mut input) = (wire.as_bytes().chunks(step), Bytes::new());
    let mut more = |input: &mut Bytes| {
        pieces
            .next()
            .map(|piece| *input = [input, piece].concat().into())
            .is_some()
    };
    let mut head = loop {
        match response::head(&mut input, is_head)? {
            Some(head) => break head,
            None if more(&mut input) => {}
            None => return Ok("no head".into()),
        }
    };
    let (mut body, mut trailers) = (Vec::new(), String::new());
    let end = loop {
        match head.framing.next(&mut input)? {
            Some(BodyPiece::Frame(frame)) => match frame.into_data() {
                Ok(data) => body.extend(data),
                Err(frame) => trailers = format!("{:?}", frame.trailers_ref().unwrap()),
            },
            Some(BodyPiece::End) if head.keep_alive && input.is_empty() && !more(&mut input) => {
                break "reusable";
            }
            Some(BodyPiece::End) => break "spent",
            None if more(&mut input) => {}
            None if head.framing == Framing::UntilClose => break "spent",
            None => break "cut",
        }
    };
    let names: Vec<_> = head
        .parts
        .headers
        .iter()
        .map(|(name, _)| name.as_str())
        .collect();
    Ok(format!(
        "{} {}|{}|{trailers}|{end}",
        head.parts.status.as_u16(),
        names.join(","),
        body.escape_ascii()
    ))
}

const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n";

#[test]
fn a_response_reads_the_same_however_it_is_split() {
    for (start, rest, expected) in [
        (
            OK,
            "Content-Length: 2\r\nConnection: keep-alive\r\n\r\nhi",
            "200 content-length|hi||reusable",
        ),
        (
            OK,
            "Content-Length: 2\r\ncontent-length: 2 \r\n\r\nhi",
            "200 content-length|hi||reusable",
        ),
        (
            OK,
            "Content-Length: 2\r\nConnection: a, Close\r\n\r\nhi",
            "200 content-length,connection|hi||spent",
        ),
        (
            OK,
            "Content-Length: 2\r\n\r\nhi!",
            "200 content-length|hi||spent",
        ),
        (
            OK,
            "Content-Length: 3\r\n\r\nhi",
            "200 content-length|hi||cut",
        ),
        (
            OK,
            "Empty:\r\n\r\nto the end",
            "200 empty|to the end||spent",
        ),
        (
            OK,
            "Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
            "200 |a||spent",
        ),
        (
            OK,
            "Content-Length : 2\r\n\r\nhi",
            "200 content-length|hi||reusable",
        ),
        (OK, "A: b\r\n", "no head"),
        (
            CHUNKED,
            "2;x=y\r\nhi\r\nA\r\n0123456789\r\n0\r\n\r\n",
            "200 |hi0123456789||reusable",
        ),
        (
            CHUNKED,
            "1\r\na\r\n0\r\nSum: 1\r\n\r\n",
            r#"200 |a|{"sum": "1"}|reusable"#,
        ),
        (CHUNKED, "1\r\na\r\n0\r\n", "200 |a||cut"),
        (
            "HTTP/1.0 200 OK\r\n",
            "Content-Length: 0\r\n\r\n",
            "200 content-length|||spent",
        ),
        (
            "HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n",
            "HTTP/1.1 204\r\n\r\n",
            "204 |||reusable",
        ),
        (
            "HTTP/1.1 204 No Content\r\n",
            "Content-Length: 5\r\n\r\n",
            "204 content-length|||spent",
        ),
        (
            "HTTP/1.1 304 Not Modified\r\n",
            "Content-Length: 5\r\n\r\n",
            "304 content-length|||reusable",
        ),
        (
            "HTTP/1.1 101 Go\r\n",
            "Upgrade: websocket\r\n\r\n",
            "101 upgrade|||spent",
        ),
    ] {
        for step in [1, 2, 7, 1000] {
            assert_eq!(
                read(&format!("{start}{rest}"), false, step).as_deref(),
                Ok(expected),
                "{rest:?}"
            );
        }
    }
    let head = read(&format!("{OK}Content-Length: 5\r\n\r\n"), true, 1);
    assert_eq!(head.as_deref(), Ok("200 content-length|||reusable"));
}

#[test]
fn doubtful_framing_is_an_error() {
    for (start, rest) in [
        (OK, "Content-Length: 2\r\nContent-Length: 3\r\n\r\n"),
        (OK, "Content-Length: +2\r\n\r\n"),
        (OK, "Content-Length: 2, 3\r\n\r\n"),
        (OK, "Content-Length: 18446744073709551615\r\n\r\n"),
        (OK, "Content-Length : 2\r\nContent-Length: 3\r\n\r\n"),
        (OK, "A: b\r\n Content-Length: 2\r\n\r\n"),
        (OK, "Transfer-Encoding: gzip, chunked\r\n\r\n"),
        (
            OK,
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
        ),
        ("HTTP/1.0 200 OK\r\n", "Transfer-Encoding: chunked\r\n\r\n"),
        ("HTTP/1.1 099 Low\r\n", "\r\n"),
        ("SSH-2.0\r\n", ""),
        (CHUNKED, "\r\n\r\n"),
        (CHUNKED, "1\r\nab\r\n"),
        (CHUNKED, "-1\r\n"),
        (CHUNKED, "11111111111111111\r\n"),
        (CHUNKED, "0\r\nno colon\r\n\r\n"),
    ] {
        for step in [1, 1000] {
            assert!(
                read(&format!("{start}{rest}"), false, step).is_err(),
                "{rest:?}"
            );
        }
    }
}

/// The window between the check for a closed connection and the first write is too short to hit
/// from outside, so here the connection is shut beforehand and not checked.
#[tokio::test]
async fn a_body_of_which_nothing_was_written_can_be_sent_again() {
    use std::future::poll_fn;

    use http_body_util::BodyExt;
    use hyper_util::rt::TokioIo;
    use tokio::io::AsyncWriteExt;

    use crate::upstream::{Outgoing, SendError, Upload};

    let (mut client, gateway) = tokio::io::duplex(1024);
    let payment = b"POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\n1.00";
    client.write_all(payment).await.unwrap();
    let (sender, mut requests) = tokio::sync::mpsc::channel(1);
    let service = hyper::service::service_fn(move |request| {
        sender.try_send(request).unwrap();
        std::future::pending::<http::Result<http::Response<String>>>()
    });
    let builder = hyper::server::conn::http1::Builder::new();
    tokio::spawn(builder.serve_connection(TokioIo::new(gateway), service));
    let (head, body) = requests.recv().await.unwrap().into_parts();
    let upload = Upload::new(body.into(), |_| {}, crate::clock::now());

    let mut link = shut_link("").await;
    let request = Outgoing {
        added: &[],
        method: &head.method,
        target: head.uri.path_and_query().unwrap(),
        host: &http::HeaderValue::from_static("shop"),
        headers: &head.headers,
        tls: false,
        repeatable: true,
    };
    link.send(&request, upload.attempt_body().unwrap()).unwrap();
    let response = poll_fn(|cx| link.poll_response(cx)).await;
    assert!(matches!(response, Err(SendError::Unprocessed(_))));
    let again = upload.attempt_body().unwrap().collect().await.unwrap();
    assert_eq!(again.to_bytes(), "1.00");
}

#[tokio::test]
async fn a_request_that_its_batch_could_not_send_was_not_processed() {
    use crate::upstream::{Outgoing, SendError, Upload};

    tokio::spawn(crate::transport::run_batches());
    tokio::task::yield_now().await;
    let request = Outgoing {
        added: &[],
        method: &http::Method::GET,
        target: &http::uri::PathAndQuery::from_static("/"),
        host: &http::HeaderValue::from_static("shop"),
        headers: &http::HeaderMap::new(),
        tls: false,
        repeatable: true,
    };
    for parting in ["", "HTTP/1.1 408 Request Timeout\r\n\r\n"] {
        let mut link = shut_link(parting).await;
        link.send(&request, Upload::default().attempt_body().unwrap())
            .unwrap();
        let response = std::future::poll_fn(|cx| link.poll_response(cx)).await;
        assert!(
            matches!(response, Err(SendError::Unprocessed(_))),
            "{parting}"
        );
    }
}

/// One that can send nothing, and whose server has gone with these words.
async fn shut_link(parting: &str) -> Box<super::Link> {
    use tokio::io::AsyncWriteExt;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let tcp = tokio::net::TcpStream::connect(listener.local_addr().unwrap());
    let mut tcp = tcp.await.unwrap();
    tcp.shutdown().await.unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    server.write_all(parting.as_bytes()).await.unwrap();
    let socket = std::sync::Arc::<crate::budget::Budget>::default().force(1);
    super::Link::new(crate::transport::Stream::Left(tcp.into()), socket, None)
}
