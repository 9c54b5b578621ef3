//! TLS settings from PEM text.

mod authorities;
mod client;

use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use foldhash::HashMap;
use jiff::Timestamp;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::X509Version;

pub use self::authorities::Authorities;
pub use self::client::{Connector, rejects_client, rejects_protocols};

/// The ALPN name of HTTP/1.1.
pub const HTTP1: &[u8] = b"http/1.1";
/// The ALPN name of HTTP/2.
pub const HTTP2: &[u8] = b"h2";

const UNUSABLE_KEY: &str =
    "its key is damaged, or is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519";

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
    let key = (provider().key_provider.load_private_key(key).ok()).context(UNUSABLE_KEY)?;
    let stated = first_of(&chain)?.tbs_certificate.subject_pki.raw;
    ensure!(
        key.public_key().is_none_or(|own| own.as_ref() == stated),
        "it does not go with the certificate"
    );
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

fn first_of<'a>(chain: &'a [CertificateDer]) -> anyhow::Result<X509Certificate<'a>> {
    let first = chain.first().context("it holds no certificate")?;
    let (_, parsed) = (x509_parser::parse_x509_certificate(first).ok())
        .context("its first certificate is not X.509")?;
    // rustls does not read version 1, which `openssl x509 -req` makes and many peers take.
    if parsed.version() != X509Version::V1 {
        ParsedCertificate::try_from(first).context("its first certificate is not valid")?;
    }
    Ok(parsed)
}

/// What a certificate says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The DNS names that it is for, in lower case.
    pub names: Vec<String>,
    /// The last moment at which it is valid.
    pub expires: Timestamp,
}

impl Subject {
    /// That of a chain's first certificate. Clients find their own way past an expired later one.
    pub fn of(chain: &[CertificateDer]) -> anyhow::Result<Self> {
        let parsed = first_of(chain)?;
        let alternatives = parsed.subject_alternative_name()?;
        let names = alternatives.iter().flat_map(|it| &it.value.general_names);
        let names = names.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            _ => None,
        });
        // The end of the year 9999, which means never, is just beyond a `Timestamp`.
        let expires = Timestamp::from_second(parsed.validity().not_after.timestamp());
        Ok(Self {
            names: names.collect(),
            expires: expires.unwrap_or(Timestamp::MAX),
        })
    }
}

/// The certificates of one listener, by the names that they are for.
#[derive(Clone, Debug, Default)]
pub struct Identities {
    first: Option<Arc<CertifiedKey>>,
    exact: HashMap<String, Arc<CertifiedKey>>,
    /// Keyed by what follows the `*.`.
    wildcards: HashMap<String, Arc<CertifiedKey>>,
}

impl Identities {
    /// Of two for the same name, the one that was added first is used.
    pub fn add(&mut self, identity: &Arc<CertifiedKey>, names: &[String]) {
        self.first.get_or_insert_with(|| identity.clone());
        for name in names {
            let entry = match name.strip_prefix("*.") {
                Some(parent) => self.wildcards.entry(parent.to_owned()),
                None => self.exact.entry(name.clone()),
            };
            entry.or_insert_with(|| identity.clone());
        }
    }

    /// rustls has put `name` in lower case. A certificate's wildcard stands for exactly one label.
    fn choose(&self, name: Option<&str>) -> Option<&Arc<CertifiedKey>> {
        let named = name.and_then(|name| {
            (self.exact.get(name)).or_else(|| self.wildcards.get(name.split_once('.')?.1))
        });
        named.or(self.first.as_ref())
    }
}

/// A listener's certificates, which can be replaced while it listens.
#[derive(Debug)]
pub struct Certificate(ArcSwap<Identities>);

impl Certificate {
    /// Starts with `identities`.
    pub fn new(identities: Identities) -> Arc<Self> {
        Arc::new(Self(ArcSwap::from_pointee(identities)))
    }

    /// New connections get one of `identities`.
    pub fn replace(&self, identities: Identities) {
        self.0.store(Arc::new(identities));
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
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.load().choose(hello.server_name()).cloned()
    }
}
