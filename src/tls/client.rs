//! TLS towards a server: the handshake, and whether the server accepted the gateway.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use rustls::client::ResolvesClientCert;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription, HandshakeKind, ProtocolVersion, SignatureScheme};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Authorities;
use crate::clock;

/// A server's verdict on the gateway's certificate takes a round trip and a signature check, as the
/// handshake did. It is awaited for twice the handshake's time, within these bounds.
const MIN_VERDICT_WAIT: Duration = Duration::from_millis(20);
const MAX_VERDICT_WAIT: Duration = Duration::from_millis(250);

/// Makes TLS connections to the servers of one upstream.
#[derive(Clone)]
pub struct Connector {
    connector: TlsConnector,
    identity: Arc<Identity>,
}

/// The gateway's certificate, if it has one.
#[derive(Debug)]
struct Identity {
    key: Option<Arc<CertifiedKey>>,
    /// Whether any server has asked for it.
    wanted: AtomicBool,
}

impl Connector {
    /// One that trusts `authorities`, and shows `identity` to a server that asks.
    pub fn new(
        authorities: Arc<Authorities>,
        identity: Option<Arc<CertifiedKey>>,
    ) -> Result<Self, rustls::Error> {
        let identity = Arc::new(Identity {
            key: identity,
            wanted: AtomicBool::new(false),
        });
        let config = authorities
            .client_config()?
            .with_client_cert_resolver(identity.clone());
        Ok(Self {
            connector: Arc::new(config).into(),
            identity,
        })
    }

    /// Verifies that the server is `name`, offering `protocols` by ALPN.
    pub async fn connect<T: AsyncRead + AsyncWrite + Unpin>(
        &self,
        name: ServerName<'static>,
        protocols: &[&[u8]],
        tcp: T,
    ) -> io::Result<TlsStream<T>> {
        let started = clock::now();
        let protocols = protocols.iter().map(|name| name.to_vec()).collect();
        let offering = self.connector.with_alpn(protocols);
        let mut stream = offering.connect(name, tcp).await?;
        // In TLS 1.3 a client's handshake ends before the server has seen its certificate.
        let session = stream.get_ref().1;
        if self.identity.wanted.load(Relaxed)
            && session.protocol_version() == Some(ProtocolVersion::TLSv1_3)
            && session.handshake_kind() != Some(HandshakeKind::Resumed)
        {
            let wait = (2 * (clock::now() - started)).clamp(MIN_VERDICT_WAIT, MAX_VERDICT_WAIT);
            if let Ok(Err(cause)) = tokio::time::timeout(wait, verdict(&mut stream)).await {
                let problem = match self.identity.key {
                    Some(_) => "it rejects the certificate in `tls.cert`",
                    None => "it wants a client certificate, and `tls.cert` is not set",
                };
                return Err(io::Error::other(format!("{problem} ({cause})")));
            }
        }
        Ok(stream)
    }
}

/// A server that accepts a client sends a session ticket, or data, or nothing at all. One that does
/// not sends an alert, or just hangs up.
async fn verdict<T: AsyncRead + AsyncWrite + Unpin>(stream: &mut TlsStream<T>) -> io::Result<()> {
    poll_fn(|cx| {
        let arrived = Pin::new(&mut *stream).poll_fill_buf(cx);
        match arrived.map_ok(<[u8]>::len)? {
            Poll::Ready(0) => Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            Poll::Pending if stream.get_ref().1.tls13_tickets_received() == 0 => Poll::Pending,
            _ => Poll::Ready(Ok(())),
        }
    })
    .await
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.wanted.store(true, Relaxed);
        self.key.clone()
    }

    fn has_certs(&self) -> bool {
        self.key.is_some()
    }
}

/// Whether `error` is an alert with which a server ends a handshake over the client's certificate
/// (RFC 8446, section 6.2). Such a server has read nothing that was sent after the handshake.
pub fn rejects_client(error: &io::Error) -> bool {
    matches!(
        alert(error),
        Some(
            AlertDescription::AccessDenied
                | AlertDescription::BadCertificate
                | AlertDescription::CertificateExpired
                | AlertDescription::CertificateRequired
                | AlertDescription::CertificateRevoked
                | AlertDescription::CertificateUnknown
                | AlertDescription::DecryptError
                | AlertDescription::HandshakeFailure
                | AlertDescription::UnknownCA
                | AlertDescription::UnsupportedCertificate
        )
    )
}

/// Whether `error` says that the server speaks none of the protocols that it was offered.
pub fn rejects_protocols(error: &io::Error) -> bool {
    alert(error) == Some(AlertDescription::NoApplicationProtocol)
}

fn alert(error: &io::Error) -> Option<AlertDescription> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => Some(*alert),
        _ => None,
    }
}
