//! Strangers side by side on one HTTP/2 connection.

use httlib_hpack::Encoder;

use super::shop;
use crate::proxy::kit::{
    END_HEADERS, END_STREAM, GOAWAY, HEADERS, Http2, OK, PREFACE, Plan, RST_STREAM, Raw, SETTINGS,
    Script, frame, request,
};
use crate::support::serve;

pub(super) fn get(stream: u32, path: &str) -> Vec<u8> {
    let length = u8::try_from(path.len()).unwrap();
    let block = [
        &[0x82, 0x86, 0x04, length],
        path.as_bytes(),
        b"\x01\x04shop",
    ];
    frame(HEADERS, END_HEADERS | END_STREAM, stream, &block.concat())
}

fn opening(path: &str) -> Vec<u8> {
    [PREFACE, &frame(SETTINGS, 0, 0, &[]), &get(1, path)].concat()
}

#[tokio::test]
async fn malformed_urls_retire_a_connection_without_costing_a_payment_its_answer() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, opening("/pay")).await;
    let mut farewells = Vec::new();
    for number in 1..=1500 {
        client
            .send(get(2 * number + 1, "/search?q=\"shoes\""))
            .await;
        loop {
            let frame = client.frame().await.expect("the connection is closed");
            match frame.kind {
                RST_STREAM => break,
                GOAWAY => farewells.push(frame.payload[4..].to_vec()),
                _ => {}
            }
        }
    }
    assert_eq!(farewells, [[0; 4]]);
    server.answer(OK).await;
    assert_eq!(client.frame_of(HEADERS).await.unwrap().stream, 1);
}

#[tokio::test]
async fn a_malformed_url_value_name_or_method_costs_no_payment_its_answer() {
    const DATA: u8 = 0;
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, opening("/pay")).await;
    let mut latin1 = Vec::new();
    httlib_huffman::encode(b"/search?q=caf\xe9", &mut latin1).unwrap();
    latin1.splice(..0, [0x04, 0x80 | u8::try_from(latin1.len()).unwrap()]);
    // The first URL enters the table, and the second refers to it there.
    let fields: [&[u8]; 12] = [
        b"\x44\x06/?q=\xb6\xab",
        b"\xbf",
        &latin1,
        b"\x84\x00\x01a\x03b\x7fc",
        b"\x84\x00\x03a b\x01c",
        b"\x84\x40\x05Upper\x01c",
        b"\x84\x00\x04:odd\x01c",
        b"\x84\x02\x04GE T",
        b"\x84\x00\x00\x01c",
        b"\x84\x40\x00\x00",
        b"\x84\x02\x00",
        b"\x84\x08\x03abc",
    ];
    for (stream, fields) in (3..).step_by(2).zip(fields) {
        let block = [b"\x83\x86\x41\x04shop", fields].concat();
        let head = frame(HEADERS, END_HEADERS, stream, &block);
        client
            .send([head, frame(DATA, END_STREAM, stream, b"1")].concat())
            .await;
        while client.frame_of(RST_STREAM).await.unwrap().stream != stream {}
    }
    server.answer(OK).await;
    assert_eq!(client.frame_of(HEADERS).await.unwrap().stream, 1);
}

/// The frames of a request without a body, whose block may be of any size.
fn head(stream: u32, fields: &[(&str, &str)], encoder: &mut Encoder) -> Vec<u8> {
    const CONTINUATION: u8 = 9;
    let (mut block, mut frames) = (Vec::new(), Vec::new());
    let pseudo = [
        (":method", "GET"),
        (":scheme", "http"),
        (":authority", "shop"),
    ];
    for (name, value) in pseudo.iter().chain(fields) {
        let flags = Encoder::HUFFMAN_VALUE | Encoder::WITH_INDEXING | Encoder::BEST_FORMAT;
        let field = (name.as_bytes().to_vec(), value.as_bytes().to_vec(), flags);
        encoder.encode(field, &mut block).unwrap();
    }
    let pieces: Vec<_> = block.chunks(16 << 10).collect();
    for (at, piece) in pieces.iter().enumerate() {
        let (kind, flags) = if at == 0 {
            (HEADERS, END_STREAM)
        } else {
            (CONTINUATION, 0)
        };
        let end = if at + 1 == pieces.len() {
            END_HEADERS
        } else {
            0
        };
        frames.extend(frame(kind, flags | end, stream, piece));
    }
    frames
}

#[tokio::test]
async fn a_head_of_any_size_costs_no_payment_its_answer_and_later_ones_arrive_as_sent() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, opening("/pay")).await;
    let (long, mut encoder) = ("x".repeat(2_000_000), Encoder::default());
    let path = (":path", "/search");
    let cases = [
        (vec![path, ("cookie", &long[..130_000])], HEADERS),
        (vec![path, (&long[..100_000], &long)], HEADERS),
        (
            [vec![path], vec![("cookie", &long[..3000]); 200]].concat(),
            HEADERS,
        ),
        (
            vec![path, ("upgrade", "h2c"), ("cookie", &long[..40_000])],
            RST_STREAM,
        ),
        (
            vec![path, path, ("cookie", &long[..40_000]), ("x-shop", "7")],
            RST_STREAM,
        ),
    ];
    for (stream, (fields, answer)) in (3..).step_by(2).zip(cases) {
        client.send(head(stream, &fields, &mut encoder)).await;
        while client.frame_of(answer).await.unwrap().stream != stream {}
    }
    server.answer(OK).await;
    assert_eq!(client.frame_of(HEADERS).await.unwrap().stream, 1);

    let fields = [
        (":path", "/pay"),
        ("x-shop", "7"),
        ("cookie", &long[..40_000]),
    ];
    client.send(head(101, &fields, &mut encoder)).await;
    let arrived = server.head().await;
    assert_eq!(arrived.header("x-shop"), "7");
    assert_eq!(arrived.header("cookie"), &long[..40_000]);
}

#[tokio::test]
async fn hundreds_of_auxiliary_streams_leave_one_for_a_payment() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let plan = Plan::new(&[&serve(shop()).await]).routes("timeout: 10m");
    let gateway = plan.start().await;
    let (client, mut held) = (Http2::open(gateway.address).await, Vec::new());
    client.ask(request("POST", "/pay"), "1.00").await;
    for _ in 0..300 {
        held.push(client.start(request("GET", "/hang"), true).await);
    }
    assert_eq!(
        client.ask(request("POST", "/pay"), "1.00").await.body,
        b"ok"
    );
}

#[tokio::test]
async fn a_client_is_sent_to_a_new_connection_before_auxiliary_streams_fill_its_own() {
    let plan = Plan::new(&[&serve(shop()).await]).routes("timeout: 10m");
    let gateway = plan.top("limits: { http2_streams: 16 }").start().await;
    let mut client = Raw::open(gateway.address, opening("/hang")).await;
    for number in 1..14 {
        client.send(get(2 * number + 1, "/hang")).await;
    }
    assert_eq!(client.frame_of(GOAWAY).await.unwrap().payload[4..], [0; 4]);
    // One that was already on its way is served.
    client.send(get(101, "/pay")).await;
    assert_eq!(client.frame_of(HEADERS).await.unwrap().stream, 101);
}
