//! Opens a connection to a server.

use std::io;

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Host;

use super::{Server, Upstream};
use crate::sockets::Stream;

/// Connects, and for an `https` server verifies it, offering `protocols` by ALPN.
pub(super) async fn connect(
    upstream: &Upstream,
    server: &Server,
    protocols: &[&[u8]],
) -> io::Result<Stream> {
    let tcp = TcpStream::connect(server.address).await?;
    tcp.set_nodelay(true)?;
    if !server.origin.tls {
        return Ok(Stream::Left(tcp));
    }
    let tls = upstream
        .tls
        .as_ref()
        .ok_or_else(|| io::Error::other("no TLS settings"))?;
    let connector = TlsConnector::from(tls.config.clone());
    let offering = connector.with_alpn(protocols.iter().map(|name| name.to_vec()).collect());
    let stream = offering
        .connect(server_name(upstream, server)?, tcp)
        .await?;
    Ok(Stream::Right(Box::new(stream.into())))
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
