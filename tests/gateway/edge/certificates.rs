//! Several certificates on one port, their expiry, and the port that redirects to them.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;

use super::{Pair, redirect_address};
use crate::proxy::kit::{Plan, Raw, Script, soon};
use crate::support::{Gateway, Setup, client, eventually};

fn plan(names: &[&str]) -> Plan {
    let items: Vec<_> = (names.iter())
        .map(|name| format!("  - {{ cert: {name}.pem, key: {name}.key }}"))
        .collect();
    Script::new()
        .plan()
        .top(&format!("tls:\n{}", items.join("\n")))
}

/// Whether a client that asks for `name`, and trusts only `pair`, accepts the gateway.
async fn proves(gateway: &Gateway, name: &str, pair: &Pair) -> bool {
    let roots = corelane::tls::Authorities::from_pem(pair.cert.as_bytes()).unwrap();
    let connector = corelane::tls::Connector::new(roots, None).unwrap();
    let tcp = TcpStream::connect(gateway.address).await.unwrap();
    let name = ServerName::try_from(name.to_owned()).unwrap();
    soon(connector.connect(name, &[], tcp)).await.is_ok()
}

/// Whether a client that asks for `host` and checks nothing is shown `pair`.
async fn shows(gateway: &Gateway, host: &str, pair: &Pair) -> bool {
    let client = client()
        .tls_danger_accept_invalid_certs(true)
        .tls_info(true);
    let client = client.resolve(host, gateway.address).build().unwrap();
    let url = format!("https://{host}:{}/", gateway.address.port());
    let response = client.get(url).send().await.unwrap();
    let info = response
        .extensions()
        .get::<reqwest::tls::TlsInfo>()
        .unwrap();
    info.peer_certificate() == Some(&CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap())
}

#[tokio::test]
async fn the_name_that_a_client_asks_for_chooses_the_certificate() {
    let first = Pair::new(&["first.test"], 90);
    let wild = Pair::new(&["*.shop.test", "shop.test"], 90);
    let exact = Pair::new(&["Pay.Shop.test"], 90);
    let setup = plan(&["first", "wild", "exact"]).setup();
    let gateway = exact
        .save(wild.save(first.save(setup, "first"), "wild"), "exact")
        .start()
        .await;
    for (name, pair) in [
        ("first.test", &first),
        ("shop.test", &wild),
        ("WWW.shop.test", &wild),
        ("pay.shop.test", &exact),
    ] {
        assert!(proves(&gateway, name, pair).await, "{name}");
    }
    for other in ["a.b.shop.test", "other.test", "127.0.0.1"] {
        assert!(shows(&gateway, other, &first).await, "{other}");
    }
    gateway.reload(&plan(&["wild"]).text()).await;
    assert!(proves(&gateway, "pay.shop.test", &wild).await);
}

fn two(second: &Pair) -> Setup {
    second.save(
        Pair::new(&["a.test"], 90).save(plan(&["a", "b"]).setup(), "a"),
        "b",
    )
}

#[tokio::test]
async fn a_key_that_cannot_be_used_is_rejected_with_the_cause() {
    let own = Pair::new(&["b.test"], 90);
    let damaged = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
    for (key, said) in [
        (Pair::new(&["b.test"], 90).key, "does not go with"),
        (own.cert.clone(), "holds no unencrypted PEM private key"),
        (damaged.to_owned(), "is not RSA of 2048 to 4096 bits"),
    ] {
        let cert = own.cert.clone();
        let ran = two(&Pair { cert, key })
            .run(&["check", "policy.yaml"])
            .await;
        assert!(
            ran.code == 1 && ran.stderr.contains("tls[1].key"),
            "{ran:?}"
        );
        assert!(ran.stderr.contains(said), "{ran:?}");
    }
}

/// A pair whose certificate has gone through `edit`.
fn edited(edit: impl FnOnce(&mut Vec<u8>)) -> Pair {
    let Pair { cert, key } = Pair::new(&["b.test"], 90);
    let mut der = CertificateDer::from_pem_slice(cert.as_bytes())
        .unwrap()
        .to_vec();
    edit(&mut der);
    let text = BASE64_STANDARD.encode(der);
    let cert = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
    Pair { cert, key }
}

#[tokio::test]
async fn a_certificate_of_version_1_is_taken_and_a_malformed_one_is_not() {
    let old = edited(|der| {
        let version_3 = [0xa0, 3, 2, 1, 2];
        let at = der.windows(5).position(|it| it == version_3).unwrap();
        der[at + 4] = 0;
    });
    let gateway = old.save(plan(&["b"]).setup(), "b").start().await;
    assert!(shows(&gateway, "b.test", &old).await);

    let ran = two(&edited(|der| der.push(0)))
        .run(&["check", "policy.yaml"])
        .await;
    assert!(
        ran.code == 1 && ran.stderr.contains("tls[1].cert"),
        "{ran:?}"
    );
    assert!(ran.stderr.contains("certificate is not valid"), "{ran:?}");
}

#[tokio::test]
async fn check_warns_of_a_certificate_about_to_expire_and_rejects_an_expired_one() {
    for (days, code, said) in [
        (16, 0, ""),
        (
            13,
            0,
            "warning: policy.yaml:3: tls[1].cert: the certificate b.pem expires on 20",
        ),
        (
            -1,
            1,
            "error: policy.yaml:3: tls[1].cert: the certificate b.pem expired on 20",
        ),
    ] {
        let ran = two(&Pair::new(&["b.test"], days))
            .run(&["check", "policy.yaml"])
            .await;
        assert!(ran.code == code && ran.stderr.contains(said), "{ran:?}");
        assert_eq!(
            ran.stderr.contains("certificate"),
            !said.is_empty(),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn a_reload_does_not_put_an_expired_certificate_in_place_of_a_valid_one() {
    let ending = Pair::new(&["b.test"], 5);
    let gateway = two(&ending).start().await;
    let status = gateway.cli(&["status"]).await.stdout;
    assert!(
        status.contains("b.pem expires on") && !status.contains("a.pem"),
        "{status}"
    );
    let expires = gateway.status().await["certificates"][1]["expires"].take();
    let expires: jiff::Timestamp = serde_json::from_value(expires).unwrap();
    let series = format!(
        "corelane_certificate_expiry_seconds{{file=\"b.pem\"}} {}",
        expires.as_second()
    );
    let metrics = gateway.admin_text("/metrics").await;
    assert!(
        metrics.lines().any(|line| line == series),
        "{series}\n{metrics}"
    );

    let replace = |pair: &Pair| {
        fs::write(gateway.setup.path("b.pem"), &pair.cert).unwrap();
        fs::write(gateway.setup.path("b.key"), &pair.key).unwrap();
    };
    replace(&Pair::new(&["b.test"], -3));
    eventually("the reload is refused", async || {
        gateway.status().await["policy"]["error"]
            .to_string()
            .contains("b.pem expired on")
    })
    .await;
    assert!(proves(&gateway, "b.test", &ending).await);

    let renewed = Pair::new(&["b.test"], 90);
    replace(&renewed);
    eventually("it is renewed", async || {
        proves(&gateway, "b.test", &renewed).await
    })
    .await;
    assert!(
        !gateway
            .cli(&["status"])
            .await
            .stdout
            .contains("b.pem expires")
    );
}

#[tokio::test]
async fn one_expired_certificate_stops_neither_a_start_nor_other_changes() {
    let gateway = two(&Pair::new(&["b.test"], -3)).start().await;
    assert!(
        gateway.log().contains("b.pem expired on"),
        "{}",
        gateway.log()
    );
    gateway
        .reload(&plan(&["a", "b"]).routes("timeout: 7s").text())
        .await;
    assert!(
        gateway
            .cli(&["status"])
            .await
            .stdout
            .contains("b.pem expired on")
    );
}

#[tokio::test]
async fn the_plain_port_only_redirects() {
    let upstream = Script::new();
    let plan = upstream
        .plan()
        .top("tls: { cert: a.pem, key: a.key }\nredirect_http: 127.0.0.1:0");
    let gateway = Pair::new(&["a.test"], 90)
        .save(plan.setup(), "a")
        .start()
        .await;
    let port = gateway.address.port();
    let mut client = Raw::open(redirect_address(&gateway), "").await;
    for (line, host, location) in [
        (
            "GET /pay/a%20b?x=1",
            "a.test",
            "https://a.test/pay/a%20b?x=1".to_owned(),
        ),
        (
            "POST //b.test/",
            "a.test:80",
            "https://a.test//b.test/".to_owned(),
        ),
        ("GET /", "[::1]:8080", format!("https://[::1]:{port}/")),
        (
            "GET http://b.test?x",
            "a.test",
            "https://b.test/?x".to_owned(),
        ),
    ] {
        let answer = client
            .ask(format!("{line} HTTP/1.1\r\nHost: {host}\r\n\r\n"))
            .await;
        assert_eq!(
            (answer.status(), answer.header("location")),
            (308, &*location)
        );
    }
    for request in [
        "GET / HTTP/1.0\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a.test@b.test\r\n\r\n",
    ] {
        let answer = Raw::open(redirect_address(&gateway), request)
            .await
            .message()
            .await;
        assert_eq!(answer.verdict(), (400, "bad-request"));
    }
    assert!(upstream.was_left_alone());
}
