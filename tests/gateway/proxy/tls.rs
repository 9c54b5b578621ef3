//! TLS from clients and to upstreams.

use std::io;
use std::sync::Arc;

use corelane::tls::{Authorities, Connector};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::client::TlsStream;

use super::kit::{GET, Http2, PAYMENT, Plan, Raw, Script, ask, echo, ejected, request, seen, soon};
use crate::support::{Gateway, Setup, client, eventually, serve};

const LISTENER: &str = "tls: { cert: cert.pem, key: key.pem }";

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new() -> Self {
        corelane::tls::install_provider();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key, as PEM.
    pub(super) fn issue(&self, name: &str) -> (String, String) {
        let (params, key) = (
            CertificateParams::new([name.into()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        roots
    }

    /// Adds `ca.pem`, and `cert.pem` and `key.pem` for 127.0.0.1.
    pub(super) fn equip(&self, setup: Setup) -> Setup {
        let (cert, key) = self.issue("127.0.0.1");
        setup
            .file("ca.pem", self.0.pem())
            .file("cert.pem", cert)
            .file("key.pem", key)
    }

    async fn connect(
        &self,
        gateway: &Gateway,
        protocols: &[&str],
    ) -> io::Result<TlsStream<TcpStream>> {
        let client = Connector::new(
            Authorities::from_pem(self.0.pem().as_bytes()).unwrap(),
            None,
        );
        let protocols: Vec<_> = protocols.iter().map(|name| name.as_bytes()).collect();
        let tcp = TcpStream::connect(gateway.address).await?;
        soon(
            client
                .unwrap()
                .connect(gateway.address.ip().into(), &protocols, tcp),
        )
        .await
    }

    /// [`echo`] behind TLS, which admits only the holders of a certificate from `clients`, if given.
    pub(super) async fn upstream(
        &self,
        name: &str,
        protocols: &[&str],
        clients: Option<&Self>,
    ) -> String {
        let version = &rustls::version::TLS13;
        echo_behind(acceptor(&self.issue(name), protocols, clients, version)).await
    }
}

/// A server's side of TLS, with a certificate and its key as PEM.
pub(super) fn acceptor(
    (cert, key): &(String, String),
    protocols: &[&str],
    clients: Option<&Authority>,
    version: &'static SupportedProtocolVersion,
) -> TlsAcceptor {
    corelane::tls::install_provider();
    let provider = CryptoProvider::get_default().unwrap();
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
        WebPkiClientVerifier::builder_with_provider(clients.roots().into(), provider.clone())
            .build()
            .unwrap()
    });
    let chain = vec![CertificateDer::from_pem_slice(cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]);
    let config = config.unwrap().with_client_cert_verifier(verifier);
    let mut config = config.with_single_cert(chain, key).unwrap();
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    TlsAcceptor::from(Arc::new(config))
}

pub(super) async fn echo_behind(acceptor: TlsAcceptor) -> String {
    let inner = serve(echo()).await.replace("http://", "");
    let url = Script::new().play(move |raw| {
        let (accepting, inner) = (acceptor.accept(raw.stream), inner.clone());
        async move {
            if let Ok(mut outer) = accepting.await {
                let mut inner = TcpStream::connect(inner).await.unwrap();
                let _ = tokio::io::copy_bidirectional(&mut outer, &mut inner).await;
            }
        }
    });
    url.replace("http", "https")
}

#[tokio::test]
async fn one_tls_port_serves_both_versions_by_alpn() {
    let authority = Authority::new();
    let plan = Plan::new(&[&serve(echo()).await]).top(LISTENER);
    let gateway = authority.equip(plan.setup()).start().await;
    let stream = authority
        .connect(&gateway, &["http/1.1", "h2"])
        .await
        .unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let new = Http2::over(stream)
        .await
        .ask(request("POST", "/pay"), "1.00")
        .await
        .json();

    let root = reqwest::Certificate::from_der(authority.0.der()).unwrap();
    let client = client()
        .tls_certs_only([root])
        .http1_only()
        .build()
        .unwrap();
    let old = seen(client.post(format!("{}/pay", gateway.url)).body("1.00")).await;
    for seen in [new, old] {
        assert_eq!(seen["body"], "1.00");
        assert_eq!(seen["headers"]["x-forwarded-proto"], json!(["https"]));
    }
}

#[tokio::test]
async fn a_handshake_that_stalls_or_is_not_tls_is_dropped() {
    let plan = Plan::new(&[&serve(echo()).await])
        .top(LISTENER)
        .top("limits: { header_time: 1s }");
    let gateway = Authority::new().equip(plan.setup()).start().await;
    for opening in [GET, "\x16\x03\x01"] {
        assert!(
            !Raw::open(gateway.address, opening)
                .await
                .rest()
                .await
                .contains("200")
        );
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_picked_up_and_open_connections_stay() {
    let (old, new) = (Authority::new(), Authority::new());
    let gateway = old
        .equip(Plan::new(&[&serve(echo()).await]).top(LISTENER).setup())
        .start()
        .await;
    let open = Http2::over(old.connect(&gateway, &["h2"]).await.unwrap()).await;
    let (cert, key) = new.issue("127.0.0.1");
    std::fs::write(gateway.setup.path("cert.pem"), cert).unwrap();
    old.connect(&gateway, &[])
        .await
        .expect("half a renewal changes nothing");
    std::fs::write(gateway.setup.path("key.pem"), key).unwrap();
    eventually("it is renewed", async || {
        new.connect(&gateway, &[]).await.is_ok()
    })
    .await;
    assert_eq!(open.ask(request("GET", "/pay"), "").await.head.status, 200);
}

#[tokio::test]
async fn only_grpc_gets_http2_over_tls_unless_the_policy_or_the_server_insists() {
    let (authority, old, new) = (Authority::new(), "HTTP/1.1", "HTTP/2.0");
    let both = &["h2", "http/1.1"][..];
    for (offered, setting, plain, grpc) in [
        (both, "", old, new),
        (both, ", protocol: http1", old, old),
        (both, ", protocol: http2", new, new),
        (&["h2"], "", new, new),
        (&["http/1.1"], "", old, old),
        (&[], "", old, old),
    ] {
        let plan = Plan::new(&[&authority.upstream("127.0.0.1", offered, None).await]);
        let plan = plan.upstream(&format!("tls: {{ ca: ca.pem }}{setting}"));
        let gateway = authority.equip(plan.setup()).start().await;
        for (kind, version) in [("text/plain", plain), ("application/grpc", grpc)].repeat(2) {
            let request = gateway.request("POST", "/pay").header("content-type", kind);
            let seen = seen(request.body("1.00")).await;
            assert_eq!(seen["version"], version, "{kind} to {offered:?}{setting}");
        }
    }
}

#[tokio::test]
async fn an_upstream_must_prove_the_name_in_the_policy_whatever_host_a_client_sends() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let url = authority.upstream("shop", &[], None).await;
    for (trusted, tls, verdict) in [
        (&authority, "ca: ca.pem, server_name: shop", (200, "")),
        (&authority, "ca: ca.pem", (502, "unreachable")),
        (
            &stranger,
            "ca: ca.pem, server_name: shop",
            (502, "unreachable"),
        ),
        (&stranger, "server_name: shop", (502, "unreachable")),
    ] {
        let setup = Plan::new(&[&url])
            .upstream(&format!("tls: {{ {tls} }}"))
            .setup();
        let gateway = trusted
            .equip(setup)
            .env("SSL_CERT_FILE", "ca.pem")
            .start()
            .await;
        assert_eq!(ask(&gateway, PAYMENT).await.verdict(), verdict, "{tls}");
    }
}

#[tokio::test]
async fn the_gateway_proves_itself_to_an_upstream_with_its_latest_certificate() {
    let (servers, clients) = (Authority::new(), Authority::new());
    let plan = Plan::new(&[&servers.upstream("127.0.0.1", &["h2"], Some(&clients)).await]);
    let plan = plan.upstream("tls: { ca: ca.pem, cert: cert.pem, key: key.pem }");
    let gateway = servers.equip(plan.setup()).start().await;
    assert_eq!(ask(&gateway, PAYMENT).await.status(), 502);
    let (cert, key) = clients.issue("gateway");
    std::fs::write(gateway.setup.path("cert.pem"), cert).unwrap();
    std::fs::write(gateway.setup.path("key.pem"), key).unwrap();
    eventually("it is admitted", async || {
        ask(&gateway, PAYMENT).await.status() == 200
    })
    .await;
}

#[tokio::test]
async fn asking_an_http2_server_for_a_websocket_does_not_eject_it() {
    let authority = Authority::new();
    let plan = Plan::new(&[&authority.upstream("127.0.0.1", &["h2"], None).await]);
    let gateway = authority
        .equip(plan.upstream("tls: { ca: ca.pem }").setup())
        .start()
        .await;
    let handshake = GET.replace("shop", "shop\r\nConnection: Upgrade\r\nUpgrade: websocket");
    assert_eq!(ask(&gateway, handshake).await.status(), 502);
    assert_eq!(ejected(&gateway).await, [false]);
}
