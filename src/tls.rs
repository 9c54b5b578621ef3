//! TLS settings from PEM text.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// The ALPN name of HTTP/1.1.
pub const HTTP1: &[u8] = b"http/1.1";
/// The ALPN name of HTTP/2.
pub const HTTP2: &[u8] = b"h2";

#[expect(
    deprecated,
    reason = "the alternative, aws-lc, needs more than a C compiler to build"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes ring the process's cryptography, which rustls, reqwest and redis all then use.
pub fn install_provider() {
    let _ = provider().install_default();
}

/// The certificates in a PEM file.
pub fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let chain = chain.context("it is not PEM")?;
    ensure!(!chain.is_empty(), "it holds no PEM certificate");
    Ok(chain)
}

/// A certificate chain with its private key.
pub fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: &[u8],
) -> anyhow::Result<Arc<CertifiedKey>> {
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("it holds no unencrypted PEM private key")?;
    let identity = CertifiedKey::from_der(chain, key, &provider());
    Ok(Arc::new(
        identity.context("it does not go with the certificate")?,
    ))
}

/// The authorities in a PEM file.
pub fn authorities(pem: &[u8]) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate)?;
    }
    Ok(Arc::new(roots))
}

/// The authorities that the system trusts.
pub fn system_authorities() -> anyhow::Result<Arc<RootCertStore>> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    ensure!(
        !ROOTS.is_empty(),
        "this system trusts no authority; install its CA certificates, or name one in `tls.ca`"
    );
    Ok(ROOTS.clone())
}

/// Settings for connections to an upstream.
pub fn client(
    roots: Arc<RootCertStore>,
    identity: Option<Arc<CertifiedKey>>,
) -> Result<Arc<ClientConfig>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(Arc::new(match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    }))
}

/// A listener's certificate, which can be replaced while it listens.
#[derive(Debug)]
pub struct Certificate(ArcSwap<CertifiedKey>);

impl Certificate {
    /// Starts with `identity`.
    pub fn new(identity: Arc<CertifiedKey>) -> Arc<Self> {
        Arc::new(Self(ArcSwap::new(identity)))
    }

    /// New connections get `identity`.
    pub fn replace(&self, identity: Arc<CertifiedKey>) {
        self.0.store(identity);
    }

    /// Settings for a listener that offers `protocols`, best first.
    pub fn server(
        self: &Arc<Self>,
        protocols: &[&[u8]],
    ) -> Result<Arc<ServerConfig>, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Ok(Arc::new(config))
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}
