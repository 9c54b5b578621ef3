//! Clients that do not read, do not stop, or do not make sense.

use h2::Reason;
use tokio::io::AsyncWriteExt;

use super::{mutate, recovers, shop, takes_a_payment};
use crate::proxy::kit::{
    END_HEADERS, END_STREAM, GET, HEADERS, Http2, PAYMENT, PREFACE, Plan, Raw, SETTINGS, frame,
    memory, outlast, request, reset, soon,
};
use crate::support::{Gateway, eventually, serve};

const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
/// `GET http://shop/hang`, in HPACK.
const HANG: &[u8] = b"\x82\x86\x04\x05/hang\x01\x04shop";

async fn start() -> Gateway {
    let gateway = Plan::new(&[&serve(shop()).await]).start().await;
    takes_a_payment(&gateway).await;
    gateway
}

fn preface() -> Vec<u8> {
    [PREFACE, &frame(SETTINGS, 0, 0, &[])].concat()
}

fn hang(stream: u32) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, HANG)
}

/// Sends what `frames` makes for each of many streams, and expects to be cut off for it.
async fn is_cut_off(opening: &[u8], frames: impl Fn(u32) -> Vec<u8>) {
    let gateway = start().await;
    let before = memory(&gateway);
    let mut client = Raw::open(gateway.address, [&preface(), opening].concat()).await;
    let flood: Vec<_> = (0..20_000)
        .flat_map(|number| frames(2 * number + 1))
        .collect();
    let _ = soon(client.stream.write_all(&flood)).await;
    takes_a_payment(&gateway).await;
    client.rest().await;
    assert!(
        memory(&gateway) < before + 32,
        "from {before} to {} MiB",
        memory(&gateway)
    );
    drop(client);
    recovers(&gateway).await;
}

#[tokio::test]
async fn rapid_resets_are_cut_off() {
    is_cut_off(&[], |stream| {
        [hang(stream), reset(stream, Reason::CANCEL)].concat()
    })
    .await;
}

#[tokio::test]
async fn resets_that_a_client_provokes_are_cut_off() {
    is_cut_off(&[], |stream| {
        [
            hang(stream),
            frame(WINDOW_UPDATE, 0, stream, &[0x7f, 0xff, 0xff, 0xff]),
        ]
        .concat()
    })
    .await;
}

#[tokio::test]
async fn headers_that_never_end_are_cut_off() {
    is_cut_off(&frame(HEADERS, 0, 1, HANG), |_| {
        frame(CONTINUATION, 0, 1, b"\x00\x01a\x01b")
    })
    .await;
}

#[tokio::test]
async fn resets_of_streams_that_were_already_accepted_are_cut_off_too() {
    let gateway = Plan::new(&[&serve(shop()).await])
        .upstream("protocol: http2")
        .start()
        .await;
    let mut client = Raw::open(gateway.address, preface()).await;
    for batch in 0..200 {
        let streams = || (100 * batch..100 * batch + 100).map(|number| 2 * number + 1);
        let resets = streams().flat_map(|stream| reset(stream, Reason::CANCEL));
        // The answer to a ping shows that the streams before it have arrived.
        let opening = streams().flat_map(hang).chain(frame(PING, 0, 0, &[0; 8]));
        let _ = client.stream.write_all(&opening.collect::<Vec<_>>()).await;
        if client.frame_of(PING).await.is_none() {
            drop(client);
            return recovers(&gateway).await;
        }
        let _ = client.stream.write_all(&resets.collect::<Vec<_>>()).await;
    }
    panic!("20,000 streams were cancelled on one connection");
}

#[tokio::test]
async fn slow_readers_cost_little_memory_and_are_dropped() {
    const READERS: u64 = 24;
    let plan = Plan::new(&[&serve(shop()).await]);
    let gateway = plan.start().await;
    takes_a_payment(&gateway).await;
    let before = memory(&gateway);
    let (shared, mut old, mut new) = (Http2::open(gateway.address).await, Vec::new(), Vec::new());
    for _ in 0..READERS / 2 {
        old.push(Raw::open(gateway.address, GET.replace("pay", "endless")).await);
        new.push(
            soon(shared.start(request("GET", "/endless"), true).await.0)
                .await
                .unwrap(),
        );
    }
    outlast(1000).await;
    assert_eq!(
        shared.ask(request("POST", "/pay"), "1.00").await.body,
        b"ok"
    );
    assert!(
        memory(&gateway) < before + 2 * READERS,
        "from {before} to {} MiB",
        memory(&gateway)
    );

    gateway
        .reload(&plan.top("limits: { stalled_body: 1s }").text())
        .await;
    crate::proxy::kit::settled(&gateway).await;
    eventually("only HTTP/2's is left", async || {
        gateway.status().await["connections"] == 1
    })
    .await;
}

#[tokio::test]
async fn damaged_requests_cause_no_panic_or_hang() {
    let gateway = start().await;
    let chunked = "POST /a;b/%41?c HTTP/1.1\r\nHost: shop:1\r\nTE: trailers\r\nContent-Type: application/grpc\r\n\
        grpc-timeout: 99999999H\r\nTransfer-Encoding: chunked\r\n\r\n1;x=y\r\na\r\n0\r\nT: 1\r\n\r\n";
    let samples = [
        PAYMENT.repeat(2).into(),
        chunked.into(),
        [preface(), hang(1), hang(3)].concat(),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for sample in samples.iter().cycle().take(900) {
        let mut client = Raw::open(gateway.address, mutate(sample, &mut random)).await;
        // A round trip, so that the request has been looked at before its client leaves.
        takes_a_payment(&gateway).await;
        let _ = client.stream.shutdown().await;
        client.rest().await;
    }
    recovers(&gateway).await;
}
