//! Servers that remember a user for the connection, as with NTLM and Negotiate.

use super::kit::{GET, Http2, Plan, Raw, Script, ask, request};
use crate::support::Gateway;

/// Answers with the name of whoever last signed in on the connection. `Fail` gets a 500.
fn remembering() -> String {
    Script::new().play(async |mut server: Raw| {
        let mut user = "nobody".to_owned();
        while server.take(1).await.is_some() {
            let request = server.message().await;
            if let Some((_, name)) = request.header("authorization").split_once(' ') {
                name.clone_into(&mut user);
            }
            let status = if request.header("user-agent") == "fail" {
                500
            } else {
                200
            };
            let length = user.len();
            server
                .send(format!(
                    "HTTP/1.1 {status} -\r\nContent-Length: {length}\r\n\r\n{user}"
                ))
                .await;
        }
    })
}

fn with(lines: &str) -> String {
    GET.replace("shop", &format!("shop\r\n{lines}"))
}

#[tokio::test]
async fn a_user_stays_signed_in_and_no_stranger_is() {
    let gateway = Plan::new(&[&remembering(), &remembering()]).start().await;
    for scheme in ["NTLM", "negotiate"] {
        let mut ann = Raw::open(gateway.address, "").await;
        assert_eq!(
            ann.ask(with(&format!("Authorization: {scheme} ann")))
                .await
                .body,
            "ann"
        );
        for _ in 0..20 {
            assert_eq!(ask(&gateway, GET).await.body, "nobody");
            assert_eq!(ann.ask(GET).await.body, "ann");
        }
        drop(ann);
        for _ in 0..20 {
            assert_eq!(ask(&gateway, GET).await.body, "nobody");
        }
    }
}

#[tokio::test]
async fn users_who_share_a_load_balancers_connection_stay_apart() {
    let plan = Plan::new(&[&remembering()]).top("trusted_proxies: [127.0.0.1]");
    let gateway = plan.start().await;
    let mut balancer = Raw::open(gateway.address, "").await;
    let (ann, bob) = ("X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 192.0.2.2");
    balancer
        .ask(with(&format!("{ann}\r\nAuthorization: NTLM ann")))
        .await;
    assert_eq!(balancer.ask(with(bob)).await.body, "nobody");
    assert_eq!(balancer.ask(with(ann)).await.body, "ann");

    let balancer = Http2::open(gateway.address).await;
    let signing_in = request("GET", "/pay").header("authorization", "NTLM ann");
    assert_eq!(balancer.ask(signing_in, "").await.body, b"ann");
    assert_eq!(
        balancer.ask(request("GET", "/pay"), "").await.body,
        b"nobody"
    );
}

#[tokio::test]
async fn a_signed_in_users_answer_is_not_cached_for_a_neighbour() {
    let policy = Plan::new(&[&remembering()]).text();
    let policy = policy.replace("mode: shadow", "mode: shadow, fallback: [cached: {}]");
    let gateway = Gateway::start(&policy).await;
    let page = |lines| with(lines).replace("pay", "me");
    let mut ann = Raw::open(gateway.address, "").await;
    ann.ask(page("Authorization: NTLM ann")).await;
    assert_eq!(ann.ask(page("User-Agent: ann")).await.body, "ann");
    let neighbours = ask(&gateway, page("User-Agent: fail")).await;
    assert_eq!((neighbours.status(), &*neighbours.body), (500, "nobody"));
}
