//! The PROXY protocol's header, with which a TCP load balancer says whose connection this is.

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::clock;
use crate::proxy::context::client::Client;
use crate::proxy::message::forwarded::Peer;

/// `PROXY UNKNOWN\r\n`. No header is shorter, so this much can be read before the version is known.
const SHORTEST: usize = 15;
/// The longest line of version 1.
const LONGEST_LINE: usize = 107;
/// The fixed start of version 2, whose last two bytes count the rest.
const FIXED: usize = 16;

/// How often the log says that a connection was closed.
const COMPLAIN_EVERY: Duration = Duration::from_mins(1);

/// Finds out who the client is. After an error the connection must be closed.
pub(super) async fn introduce(tcp: &mut TcpStream, client: &Client) -> io::Result<()> {
    let balancer = client.peer();
    let named = if balancer.is_trusted(&client.worker.gateway.policy().trusted_proxies) {
        read(tcp).await
    } else {
        Err(io::Error::other("it is not in `trusted_proxies`"))
    };
    let named = named.inspect_err(|error| complain(balancer.address, error))?;
    (client.named).get_or_init(|| named.map_or_else(|| Peer::behind(balancer.address), Peer::new));
    Ok(())
}

/// Otherwise a balancer that is set up wrongly would only show as connections that close.
fn complain(peer: IpAddr, error: &io::Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    // A health check that only connects is no mistake.
    if error.kind() != io::ErrorKind::Other {
        return;
    }
    let (mut last, now) = (LAST.lock(), clock::now());
    if last.is_none_or(|last| now >= last + COMPLAIN_EVERY) {
        *last = Some(now);
        drop(last);
        tracing::warn!("`proxy_protocol` closed a connection from {peer}: {error}");
    }
}

/// Reads the header and nothing after it, and returns the client's address. A balancer's own
/// health check names none.
async fn read(tcp: &mut TcpStream) -> io::Result<Option<IpAddr>> {
    let mut header = vec![0; SHORTEST];
    tcp.read_exact(&mut header).await?;
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        header.push(tcp.read_u8().await?);
        let rest = u16::from_be_bytes([header[FIXED - 2], header[FIXED - 1]]);
        header.resize(FIXED + usize::from(rest), 0);
        tcp.read_exact(&mut header[FIXED..]).await?;
        source_of_binary(&header)
    } else if header.starts_with(v1::PROTOCOL_PREFIX.as_bytes()) {
        finish_line(tcp, &mut header).await?;
        source_of_line(&header)
    } else {
        Err(io::Error::other("it sent no PROXY header"))
    }
}

/// Looks before it reads, since what follows the line belongs to TLS or HTTP.
async fn finish_line(tcp: &mut TcpStream, line: &mut Vec<u8>) -> io::Result<()> {
    let mut room = [0; LONGEST_LINE];
    while !line.ends_with(b"\n") && line.len() < LONGEST_LINE {
        let seen = tcp.peek(&mut room[line.len()..]).await?;
        let seen = &mut room[line.len()..][..seen];
        let end = seen.iter().position(|&byte| byte == b'\n');
        let length = end.map_or(seen.len(), |end| end + 1);
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        tcp.read_exact(&mut seen[..length]).await?;
        line.extend_from_slice(&seen[..length]);
    }
    Ok(())
}

fn source_of_line(line: &[u8]) -> io::Result<Option<IpAddr>> {
    let header = v1::Header::try_from(line).map_err(io::Error::other)?;
    Ok(match header.addresses {
        v1::Addresses::Tcp4(pair) => Some(pair.source_address.into()),
        v1::Addresses::Tcp6(pair) => Some(pair.source_address.into()),
        v1::Addresses::Unknown => None,
    })
}

fn source_of_binary(header: &[u8]) -> io::Result<Option<IpAddr>> {
    let header = v2::Header::try_from(header).map_err(io::Error::other)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(pair)) => Some(pair.source_address.into()),
        (v2::Command::Proxy, v2::Addresses::IPv6(pair)) => Some(pair.source_address.into()),
        _ => None,
    })
}
