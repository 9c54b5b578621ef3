//! Opens a connection to a server.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use url::Host;

use super::{Server, Upstream};
use crate::transport::Stream;

/// Connects, and for an `https` server verifies it, offering `protocols` by ALPN.
pub(super) async fn connect<T: From<TcpStream> + AsyncRead + AsyncWrite + Unpin>(
    upstream: &Upstream,
    server: &Server,
    protocols: &[&[u8]],
) -> io::Result<Stream<T>> {
    let tcp = open(server).await?;
    tcp.set_nodelay(true)?;
    let tcp = T::from(tcp);
    if !server.origin.tls {
        return Ok(Stream::Left(tcp));
    }
    let tls = upstream
        .tls
        .as_ref()
        .ok_or_else(|| io::Error::other("no TLS settings"))?;
    let name = server_name(upstream, server)?;
    let stream = tls.config.connect(name, protocols, tcp).await?;
    Ok(Stream::Right(Box::new(stream.into())))
}

/// `localhost` is one server with two addresses, and many programs listen on only one of them.
async fn open(server: &Server) -> io::Result<TcpStream> {
    match TcpStream::connect(server.address).await {
        Err(cause)
            if server.address.ip() == Ipv4Addr::LOCALHOST && is_localhost(&server.origin.host) =>
        {
            let other = (Ipv6Addr::LOCALHOST, server.address.port());
            TcpStream::connect(other).await.or(Err(cause))
        }
        opened => opened,
    }
}

/// RFC 6761, section 6.3: names under `localhost` are the local machine too.
fn is_localhost(host: &Host) -> bool {
    matches!(host, Host::Domain(name) if name.trim_end_matches('.').rsplit('.').next() == Some("localhost"))
}

/// The name that the server must prove. It never comes from a client's request.
fn server_name(upstream: &Upstream, server: &Server) -> io::Result<ServerName<'static>> {
    let name = match (
        &upstream.spec.tls.server_name,
        &server.origin.host,
        &upstream.spec.host,
    ) {
        (None, Host::Domain(name), _) => name,
        (Some(name), ..) | (None, _, Some(name)) => name.0.host(),
        (None, _, None) => return Ok(server.address.ip().into()),
    };
    name.to_owned().try_into().map_err(io::Error::other)
}
