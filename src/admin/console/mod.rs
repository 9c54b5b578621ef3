//! The console at `/`: the files of `page/`, exactly as they are written, and `tiles.js`.

mod tiles;

use axum::Router;
use axum::routing::get;
use bytes::Bytes;
use http::header;

/// Only its own files and its own API. Trusted types make the browser refuse any text as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($kind:expr => $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, Bytes::from(include_str!(concat!("page/", $name))))),+),+]
    };
}

/// The console's page and assets. They need no token; the API calls that they make do.
pub(super) fn router() -> Router {
    let page = (
        "/",
        "text/html; charset=utf-8",
        Bytes::from(include_str!("page/index.html")),
    );
    let tiles = ("/console/tiles.js", SCRIPT, tiles::script().into());
    let assets = files! {
        "image/svg+xml" => "icon.svg";
        "text/css; charset=utf-8" => "banner.css", "chart.css", "panels.css", "routes.css", "style.css";
        SCRIPT => "api.js", "change.js", "chart.js", "detail.js", "dom.js",
            "events.js", "format.js", "health.js", "main.js", "more.js", "replicas.js", "routes.js",
            "signals.js", "switches.js";
    };
    let serve = |router: Router, (path, kind, body): (&str, &'static str, Bytes)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, body)))
    };
    assets
        .into_iter()
        .chain([page, tiles])
        .fold(Router::new(), serve)
}
