use std::io::{ErrorKind, Read, Write};
use std::net;
use std::time::Duration;

use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::batch::MAX_WRITES;
use super::buffered::SMALL;
use super::held::OUTBOX;
use super::{Socket, run_batches};

async fn start_batches() {
    tokio::spawn(run_batches());
    yield_now().await;
}

/// A socket that batches its writes and has little room for them, and its peer.
async fn pair() -> (Socket, net::TcpStream) {
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let tcp = TcpStream::connect(listener.local_addr().unwrap());
    let tcp = tcp.await.unwrap();
    tcp.set_nodelay(true).unwrap();
    SockRef::from(&tcp).set_send_buffer_size(4 * SMALL).unwrap();
    let socket = Socket::from(tcp);
    socket.batch_writes(true);
    (socket, listener.accept().unwrap().0)
}

/// Blocks the thread, so that no batch can run meanwhile.
fn receive(peer: &mut net::TcpStream, length: usize) -> Vec<u8> {
    let mut received = vec![0; length];
    let patience = Duration::from_secs(10);
    peer.set_read_timeout(Some(patience)).unwrap();
    peer.read_exact(&mut received).unwrap();
    received
}

fn reset(peer: net::TcpStream) {
    SockRef::from(&peer)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
    drop(peer);
}

/// Lets a batch read for a task that has asked, and does not ask again.
async fn read_ahead(socket: &mut Socket, arrive: impl FnOnce()) {
    assert!(socket.read(&mut [0]).now_or_never().is_none());
    arrive();
    while !socket.buffered.has_read_ahead() {
        sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn bytes_come_back_whole_and_in_order_however_they_are_cut() {
    start_batches().await;
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sent: Vec<_> = (0..64 * SMALL).map(|_| random.u8(..)).collect();
        let (socket, peer) = pair().await;
        let echo = std::thread::spawn(move || std::io::copy(&mut &peer, &mut &peer));
        let (mut reader, mut writer) = tokio::io::split(socket);
        let size = |random: &mut fastrand::Rng| random.usize(1..=2 * SMALL) >> random.u8(..8) | 1;
        let mut other = random.fork();
        let writing = async {
            let mut rest = &sent[..];
            while let Some(piece) = rest.split_off(..size(&mut other).min(rest.len().max(1))) {
                writer.write_all(piece).await.unwrap();
                if other.bool() {
                    writer.flush().await.unwrap();
                    yield_now().await;
                }
            }
            writer.shutdown().await.unwrap();
        };
        let reading = async {
            let (mut received, mut room) = (Vec::new(), vec![0; 2 * SMALL + 1]);
            while let length @ 1.. = reader.read(&mut room[..size(&mut random)]).await.unwrap() {
                received.extend_from_slice(&room[..length]);
            }
            received
        };
        assert!(tokio::join!(writing, reading).1 == sent, "seed {seed}");
        echo.join().unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_flushed_write_that_finds_no_room_leaves_later_unasked() {
    start_batches().await;
    let (mut socket, mut peer) = pair().await;
    let mut written = 0;
    while !socket.has_unsent() {
        written += socket.write(&[7; 1000]).await.unwrap();
        socket.flush().await.unwrap();
        yield_now().await;
    }
    let received = tokio::task::spawn_blocking(move || receive(&mut peer, written));
    assert_eq!(received.await.unwrap(), vec![7; written]);
}

#[tokio::test]
async fn a_write_is_not_lost_with_its_socket() {
    start_batches().await;
    let (mut socket, mut peer) = pair().await;
    socket.write_all(b"paid").await.unwrap();
    assert!(socket.has_unsent());
    drop(socket);
    assert_eq!(receive(&mut peer, 4), b"paid");
}

#[tokio::test]
async fn a_write_waits_for_only_so_many_others_and_some_wait_for_none() {
    start_batches().await;
    let ((mut batched, mut peer), (mut direct, mut other)) = (pair().await, pair().await);
    direct.batch_writes(false);
    batched.write_all(b"page").await.unwrap();
    for _ in 0..MAX_WRITES {
        assert!(batched.has_unsent());
        direct.write_all(b"pay").await.unwrap();
        assert_eq!(receive(&mut other, 3), b"pay");
    }
    assert_eq!(receive(&mut peer, 4), b"page");
}

#[tokio::test]
async fn what_was_read_ahead_is_seen_by_a_peek_and_by_the_next_read() {
    start_batches().await;
    let (mut socket, mut peer) = pair().await;
    assert_eq!(socket.peek().unwrap_err().kind(), ErrorKind::WouldBlock);
    read_ahead(&mut socket, || peer.write_all(b"408").unwrap()).await;
    assert_eq!(socket.peek().unwrap(), 3);
    assert_eq!(socket.read(&mut [0; 9]).await.unwrap(), 3);

    read_ahead(&mut socket, || reset(peer)).await;
    let (peeked, read) = (socket.peek(), socket.read(&mut [0]).await);
    for error in [peeked, read] {
        assert_eq!(error.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[tokio::test]
async fn a_reset_that_a_batch_meets_reaches_both_the_reader_and_the_writer() {
    start_batches().await;
    let (mut socket, peer) = pair().await;
    socket.write_all(b"GET").await.unwrap();
    reset(peer);
    let state = || SockRef::from(&*socket.buffered.tcp.borrow()).peer_addr();
    while state().is_ok() {
        std::thread::yield_now();
    }
    yield_now().await;
    assert!(socket.has_unsent() && socket.read(&mut [0]).await.is_err());
    assert!(socket.flush().await.is_err());
}

#[tokio::test]
async fn a_reset_that_a_write_meets_comes_after_the_bytes_before_it() {
    start_batches().await;
    for (is_batched, is_read_ahead) in [(true, true), (true, false), (false, true), (false, false)]
    {
        let (mut socket, mut peer) = pair().await;
        socket.batch_writes(is_batched);
        let mut answer = || peer.write_all(b"half").unwrap();
        if is_read_ahead {
            read_ahead(&mut socket, answer).await;
        } else {
            answer();
        }
        reset(peer);
        while socket.buffered.tcp.borrow().peer_addr().is_ok() {
            std::thread::yield_now();
        }
        assert_eq!(socket.write_all(b"more").await.is_ok(), is_batched);
        yield_now().await;
        let mut received = Vec::new();
        let end = socket.read_to_end(&mut received).await;
        assert_eq!(received, b"half");
        assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[tokio::test]
async fn nothing_is_read_ahead_after_a_large_read() {
    start_batches().await;
    let (mut socket, mut peer) = pair().await;
    let mut room = vec![0; 2 * SMALL];
    read_ahead(&mut socket, || peer.write_all(&room[..SMALL]).unwrap()).await;
    assert_eq!(socket.read(&mut room).await.unwrap(), SMALL);
    let arrive = async {
        yield_now().await;
        peer.write_all(&vec![0; SMALL + 1]).unwrap();
    };
    let (read, ()) = tokio::join!(socket.read(&mut room), arrive);
    assert_eq!(read.unwrap(), SMALL + 1);
}

#[tokio::test]
async fn what_a_task_leaves_unread_outlasts_the_batches_that_follow() {
    start_batches().await;
    let (mut slow, mut its_peer) = pair().await;
    read_ahead(&mut slow, || its_peer.write_all(b"first").unwrap()).await;
    assert_eq!(slow.read_u8().await.unwrap(), b'f');
    let (mut other, mut peer) = pair().await;
    read_ahead(&mut other, || peer.write_all(b"second").unwrap()).await;
    let (mut rest, mut all) = ([0; 4], [0; 6]);
    slow.read_exact(&mut rest).await.unwrap();
    other.read_exact(&mut all).await.unwrap();
    assert_eq!((&rest, &all), (b"irst", b"second"));
}

#[tokio::test]
async fn the_writes_of_sockets_that_take_turns_are_not_mixed() {
    start_batches().await;
    let mut pairs = [pair().await, pair().await];
    for round in 0..3 {
        for piece in 0..=round {
            for ((socket, _), mark) in pairs.iter_mut().zip([1, 2]) {
                socket.write_all(&[mark, round, piece]).await.unwrap();
            }
        }
        yield_now().await;
        for ((_, peer), mark) in pairs.iter_mut().zip([1, 2]) {
            let sent: Vec<_> = (0..=round).flat_map(|it| [mark, round, it]).collect();
            assert_eq!(receive(peer, sent.len()), sent);
        }
    }
}

#[tokio::test]
async fn each_peer_gets_its_own_bytes_when_keys_are_reused_and_a_batch_overflows() {
    start_batches().await;
    let mut pairs = Vec::new();
    for _ in 0..MAX_WRITES + 8 {
        pairs.push(pair().await);
    }
    let (mut gone, mut its_peer) = pair().await;
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let heir = TcpStream::connect(listener.local_addr().unwrap());
    let heir = heir.await.unwrap();
    gone.write_all(b"gone").await.unwrap();
    drop(gone);
    let heir = Socket::from(heir);
    heir.batch_writes(true);
    pairs.insert(0, (heir, listener.accept().unwrap().0));
    for ((socket, _), mark) in pairs.iter_mut().zip(0..) {
        socket.write_all(&[mark; 4]).await.unwrap();
    }
    yield_now().await;
    assert_eq!(receive(&mut its_peer, 4), b"gone");
    for ((_, peer), mark) in pairs.iter_mut().zip(0..) {
        assert_eq!(receive(peer, 4), [mark; 4]);
    }
    assert!(OUTBOX.with_borrow(Vec::is_empty));
}
