//! Which servers' certificates are trusted.
//!
//! A certificate is trusted if an authority signed it, or if it is itself one of the authorities.
//! The second is what `openssl req -x509` makes, and the rules of the public web refuse it: it is
//! marked as an authority, and often has its name only in its subject.

use std::sync::{Arc, LazyLock};

use anyhow::ensure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::certificate::X509Certificate;

use super::{certificates, provider};

/// The certificates that servers are verified against.
#[derive(Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Authorities {
    /// Those in a PEM file.
    pub fn from_pem(pem: &[u8]) -> anyhow::Result<Arc<Self>> {
        let (certificates, mut roots) = (certificates(pem)?, RootCertStore::empty());
        for certificate in &certificates {
            roots.add(certificate.clone())?;
        }
        Self::new(certificates, roots)
    }

    /// Those that the system trusts.
    pub fn of_system() -> anyhow::Result<Arc<Self>> {
        static FOUND: LazyLock<anyhow::Result<Arc<Authorities>>> = LazyLock::new(|| {
            let certificates = rustls_native_certs::load_native_certs().certs;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().cloned());
            ensure!(
                !roots.is_empty(),
                "this system trusts no authority; install its CA certificates, or name one in `tls.ca`"
            );
            Authorities::new(certificates, roots)
        });
        (FOUND.as_ref().cloned()).map_err(|cause| anyhow::anyhow!("{cause}"))
    }

    /// The start of the settings for a client that trusts them.
    pub fn client_config(
        self: Arc<Self>,
    ) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
        Ok(ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self))
    }

    fn new(
        certificates: Vec<CertificateDer<'static>>,
        roots: RootCertStore,
    ) -> anyhow::Result<Arc<Self>> {
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider().into());
        Ok(Arc::new(Self {
            certificates,
            chains: chains.build()?,
        }))
    }
}

/// A certificate that is trusted as it stands must still be current, and for a server of this name.
fn verify_listed(der: &CertificateDer, name: &ServerName, now: UnixTime) -> Result<(), Error> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(der).or(Err(CertificateError::BadEncoding))?;
    let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    let purposes = (certificate.extended_key_usage()).or(Err(CertificateError::BadEncoding))?;
    if purposes.is_some_and(|purposes| !purposes.value.server_auth) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    if has_only_common_name(&certificate, &name.to_str()) {
        return Ok(());
    }
    verify_server_name(&ParsedCertificate::try_from(der)?, name)
}

/// The subject's common name counts only if there is no list of names (RFC 6125, section 6.4.4).
fn has_only_common_name(certificate: &X509Certificate, name: &str) -> bool {
    let name = name.trim_end_matches('.');
    let covers = |common: &str| match (common.strip_prefix("*."), name.split_once('.')) {
        (Some(parent), Some((_, own_parent))) => parent.eq_ignore_ascii_case(own_parent),
        _ => common.eq_ignore_ascii_case(name),
    };
    let mut common_names = certificate.subject().iter_common_name();
    matches!(certificate.subject_alternative_name(), Ok(None))
        && common_names.any(|common| common.as_str().is_ok_and(covers))
}

impl ServerCertVerifier for Authorities {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.certificates.iter().any(|listed| listed == own) {
            return verify_listed(own, name, now).map(|()| ServerCertVerified::assertion());
        }
        (self.chains).verify_server_cert(own, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.chains).verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.chains).verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
