//! No caller gets an answer that was for another, or that has been withdrawn.

use super::*;

#[tokio::test]
async fn anything_that_may_name_the_caller_separates_callers() {
    let (shop, gateway) = start("{}").await;
    for name in [
        "authorization",
        "cookie",
        "x-user-id",
        "x-tenant",
        "host",
        "x-forwarded-for",
    ] {
        let (path, own) = (format!("/{name}"), [(name, "192.0.2.1")]);
        for (other, expected) in [(&own[..], HIT), (&[(name, "192.0.2.2")], MISS), (&[], MISS)] {
            assert_eq!(
                replayed(&shop, &gateway, (&path, &own), (&path, other)).await,
                expected,
                "{other:?}"
            );
        }
    }
    for other in ["/p?u=2", "/p", "/%70?u=1", "/p;v?u=1"] {
        assert_eq!(
            replayed(&shop, &gateway, ("/p?u=1", &[]), (other, &[])).await,
            MISS,
            "{other}"
        );
    }
    assert_eq!(send(gateway.request("POST", "/p?u=1")).await.0, MISS);
    assert_eq!(
        send(gateway.request("GET", "/p?u=1").body("another question"))
            .await
            .0,
        MISS
    );
}

#[tokio::test]
async fn no_caller_ever_receives_anothers_answer_under_load() {
    let (shop, gateway) = start("{}").await;
    let caller = async |number: usize| {
        let (name, user) = (
            ["authorization", "cookie", "x-user-id"][number % 3],
            format!("user{number}"),
        );
        let mut cached = 0;
        for round in 0..20 {
            if number == 0 {
                shop.answer_with([200, 500][round / 3 % 2]);
            }
            let (verdict, body) = send(request(&gateway, "/me", &[(name, &user)])).await;
            assert_eq!(body, format!("shop GET /me {user}"));
            cached += usize::from(verdict == HIT);
        }
        cached
    };
    let cached = futures_util::future::join_all((0..24).map(caller)).await;
    assert!(cached[0] >= 9, "{cached:?}");
}

#[tokio::test]
async fn an_outage_does_not_bring_back_what_was_denied_or_withdrawn() {
    for (cached, later, expected) in [
        ("{}", 401, MISS),
        ("{}", 403, MISS),
        ("{}", 404, MISS),
        ("{}", 302, MISS),
        ("{}", 304, HIT),
        ("{}", 429, HIT),
        ("{ shared: true }", 404, MISS),
        ("{ shared: true }", 401, HIT),
        ("{ shared: true }", 410, MISS),
    ] {
        let (shop, gateway) = start(cached).await;
        for headers in [&[][..], &[("reply-vary", "accept")]] {
            let mut verdict = String::new();
            for status in [200, later, 500] {
                shop.answer_with(status);
                verdict = send(request(&gateway, "/a", headers)).await.0;
            }
            assert_eq!(verdict, expected, "{cached} {later} {headers:?}");
        }
    }
}

#[tokio::test]
async fn what_a_trusted_proxy_passes_on_separates_callers_and_sites() {
    const FOR: &str = "x-forwarded-for";
    for (cached, name, first, second, expected) in [
        (
            "{}",
            FOR,
            "192.0.2.1, 198.51.100.9",
            "192.0.2.2, 198.51.100.9",
            MISS,
        ),
        (
            "{}",
            FOR,
            "198.51.100.9:1000",
            "198.51.100.9:2000, 127.0.0.1",
            HIT,
        ),
        (
            "{}",
            "forwarded",
            "for=192.0.2.1, for=198.51.100.9",
            "for=192.0.2.2, for=198.51.100.9",
            MISS,
        ),
        (
            "{}",
            "forwarded",
            "for=192.0.2.1;by=_a",
            "for=192.0.2.1;by=_b",
            HIT,
        ),
        ("{}", "forwarded", "host=a.example", "host=b.example", MISS),
        (
            "{ shared: true }",
            "forwarded",
            "host=a.example",
            "host=b.example",
            MISS,
        ),
        (
            "{ shared: true }",
            "forwarded",
            "for=192.0.2.1;host=a",
            "for=192.0.2.2;host=a",
            HIT,
        ),
        ("{ shared: true }", "x-forwarded-prefix", "/a", "/b", MISS),
        (
            "{ shared: true }",
            "x_forwarded_host",
            "a.example",
            "b.example",
            MISS,
        ),
    ] {
        let (shop, gateway) = start(cached).await;
        let verdict = replayed(
            &shop,
            &gateway,
            ("/", &[(name, first)]),
            ("/", &[(name, second)]),
        )
        .await;
        assert_eq!(verdict, expected, "{cached} {name}: {second}");
    }
}

#[tokio::test]
async fn an_answer_that_starts_a_session_is_not_given_to_the_next_visitor() {
    let (shop, gateway) = start("{}").await;
    for (sent, expected) in [
        (("accept", "*/*"), MISS),
        (("cookie", "sid=expired"), MISS),
        (("authorization", "ann"), HIT),
    ] {
        let headers = [sent, ("reply-set-cookie", "sid=new; HttpOnly")];
        let verdict = replayed(&shop, &gateway, ("/", &headers), ("/", &headers)).await;
        assert_eq!(verdict, expected, "{sent:?}");
    }
}

#[tokio::test]
async fn an_answer_that_sets_a_cookie_is_shared_only_if_it_is_public() {
    let (shop, gateway) = start("{ shared: true }").await;
    for (also, expected) in [
        (("accept", "*/*"), MISS),
        (("cookie", "sid=ann"), MISS),
        (("authorization", "ann"), MISS),
        (("reply-cache-control", "max-age=5, Public"), HIT),
    ] {
        let headers = [also, ("reply-set-cookie", "sid=ann")];
        let verdict = replayed(&shop, &gateway, ("/", &headers), ("/", &[])).await;
        assert_eq!(verdict, expected, "{also:?}");
    }
}

#[tokio::test]
async fn credentials_that_are_rejected_on_any_route_lose_their_answers() {
    let shop = Service::start("shop").await;
    let core = "\n  pay: { match: { path: /pay }, upstream: shop, class: core }";
    let gateway = Gateway::start(&(policy(shop.url(), "{}") + core)).await;
    let grpc = (200, "16");
    for (name, (status, grpc_status)) in [
        ("authorization", (401, "")),
        ("cookie", (401, "")),
        ("x-api-key", grpc),
    ] {
        let (ann, bob) = ([(name, "ann")], [(name, "bob")]);
        for user in [&ann, &bob] {
            assert_eq!(
                replayed(&shop, &gateway, ("/me", user), ("/me", user)).await,
                HIT
            );
        }
        shop.answer_with(status);
        let payment = gateway.request("POST", "/pay").header(name, "ann");
        send(payment.header("reply-grpc-status", grpc_status)).await;
        // A page that needs no credentials does not restore them.
        assert_eq!(
            replayed(&shop, &gateway, ("/open", &ann), ("/me", &ann)).await,
            MISS,
            "{name}"
        );
        assert_eq!(send(request(&gateway, "/me", &bob)).await.0, HIT);
    }
}

#[tokio::test]
async fn no_variant_of_a_withdrawn_page_comes_back() {
    let (shop, gateway) = start("{ shared: true }").await;
    let asks = |language| {
        [
            ("reply-vary", "Accept-Language"),
            ("accept-language", language),
        ]
    };
    send(request(&gateway, "/", &asks("en"))).await;
    shop.answer_with(410);
    send(request(&gateway, "/", &asks("zh"))).await;
    assert_eq!(
        replayed(&shop, &gateway, ("/", &asks("zh")), ("/", &asks("en"))).await,
        MISS
    );
}
