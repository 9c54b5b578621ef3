//! Certificates as people make them, and servers that do not accept the gateway's.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    date_time_ymd,
};
use rustls::version::{TLS12, TLS13};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::process::Command;

use super::kit::{PAYMENT, Plan, Script, ask, ejected, outlast, soon};
use super::tls::{Authority, acceptor, echo_behind};
use crate::support::{Ran, Setup, eventually};

/// What a payment gets from a server that shows `pair`, when `ca` is trusted.
async fn status(pair: &(String, String), ca: &str, name: &str) -> u16 {
    let url = echo_behind(acceptor(pair, &[], None, &TLS13)).await;
    let plan = Plan::new(&[&url]).upstream(&format!("tls: {{ ca: ca.pem, server_name: {name} }}"));
    let gateway = plan.setup().file("ca.pem", ca).start().await;
    ask(&gateway, PAYMENT).await.status()
}

/// One that is marked as an authority, for the common name `shop`.
fn self_signed(edit: impl FnOnce(&mut CertificateParams)) -> (String, String) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "shop");
    edit(&mut params);
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_only_as_itself_for_its_name_and_time() {
    let plain = self_signed(|_| {});
    assert_eq!(status(&plain, &plain.0, "shop").await, 200);
    assert_eq!(status(&plain, &plain.0, "bank").await, 502);
    assert_eq!(status(&self_signed(|_| {}), &plain.0, "shop").await, 502);

    let names = CertificateParams::new(["order_service".into()]).unwrap();
    let listed = self_signed(|it| it.subject_alt_names = names.subject_alt_names);
    assert_eq!(status(&listed, &listed.0, "order_service").await, 200);
    for unfit in [
        listed,
        self_signed(|it| it.not_after = date_time_ymd(2001, 1, 1)),
        self_signed(|it| it.not_before = date_time_ymd(3001, 1, 1)),
        self_signed(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]),
    ] {
        assert_eq!(status(&unfit, &unfit.0, "shop").await, 502);
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_certificate_from_openssl_req_is_accepted() {
    for (options, name) in [
        ("-subj /CN=localhost", "localhost"),
        ("-subj /CN=*.shop.test", "pay.shop.test"),
        (
            "-subj /CN=a -addext subjectAltName=IP:127.0.0.1",
            "127.0.0.1",
        ),
    ] {
        let mut command = Command::new("openssl");
        command.args("req -x509 -newkey rsa:2048 -nodes -keyout -".split(' '));
        command.args(options.split(' '));
        let both = Ran::from(command).await.stdout;
        assert_eq!(
            status(&(both.clone(), both.clone()), &both, name).await,
            200
        );
    }
}

#[tokio::test]
async fn a_server_that_rejects_the_gateways_certificate_has_processed_nothing() {
    let (servers, clients) = (Authority::new(), Authority::new());
    let own = "ca: ca.pem, cert: cert.pem, key: key.pem";
    for (version, tls, protocol) in [
        (&TLS13, own, "http1"),
        (&TLS13, own, "http2"),
        (&TLS13, "ca: ca.pem", "http1"),
        (&TLS12, own, "http1"),
    ] {
        let pair = servers.issue("127.0.0.1");
        let url = echo_behind(acceptor(&pair, &[], Some(&clients), version)).await;
        let plan = Plan::new(&[&url]).upstream(&format!("protocol: {protocol}, tls: {{ {tls} }}"));
        let gateway = servers.equip(plan.setup()).start().await;
        eventually("the server is avoided", async || {
            assert_eq!(ask(&gateway, PAYMENT).await.verdict(), (502, "unreachable"));
            ejected(&gateway).await == [true]
        })
        .await;
        if version == &TLS13 && protocol == "http1" {
            let events = gateway.admin_text("/api/v1/events").await;
            assert!(events.contains("`tls.cert`"), "{events}");
        }
    }
}

#[tokio::test]
async fn a_rejection_that_comes_late_leaves_deferred_requests_in_their_queue() {
    let (servers, clients) = (Authority::new(), Authority::new());
    let acceptor = acceptor(&servers.issue("127.0.0.1"), &[], Some(&clients), &TLS13);
    let strict = echo_behind(acceptor).await.replace("https://", "");
    let (dialed, mut dials) = tokio::sync::watch::channel(0);
    // Holds up all that the gateway sends after its hello, until the request is on its way too.
    let slow = Script::new().play(move |mut outer| {
        let strict = strict.clone();
        dialed.send_modify(|count| *count += 1);
        async move {
            let (mut from_server, mut to_server) =
                (TcpStream::connect(strict).await.unwrap()).into_split();
            let (mut from_gateway, mut to_gateway) = outer.stream.split();
            let sending = async {
                let mut hello = vec![0; 16 << 10];
                let length = from_gateway.read(&mut hello).await?;
                tokio::io::copy(&mut &hello[..length], &mut to_server).await?;
                outlast(500).await;
                tokio::io::copy(&mut from_gateway, &mut to_server).await
            };
            let _ = tokio::join!(sending, tokio::io::copy(&mut from_server, &mut to_gateway));
        }
    });
    let policy = format!(
        "
upstreams:
  shop: {{ servers: ['{}'], tls: {{ ca: ca.pem, cert: cert.pem, key: key.pem }} }}
routes:
  pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }}
  review: {{ match: {{ path: /review }}, upstream: shop, class: auxiliary, fallback: [{{ defer: {{}} }}] }}
",
        slow.replace("http", "https")
    );
    let gateway = servers.equip(Setup::new(&policy)).start().await;
    assert_eq!(gateway.cli(&["switch", "review", "off"]).await.code, 0);
    assert_eq!(
        ask(&gateway, PAYMENT.replace("pay", "review"))
            .await
            .status(),
        202
    );
    assert_eq!(gateway.cli(&["switch", "review", "on"]).await.code, 0);
    soon(dials.wait_for(|count| *count >= 2)).await.unwrap();
    let line = &gateway.status().await["deferred"]["routes"][0];
    assert_eq!((&line["waiting"], &line["dead"]), (&1.into(), &0.into()));
    assert_eq!(ask(&gateway, PAYMENT).await.verdict(), (502, "unreachable"));
}
