//! The console at `/`.

/// The console's page and assets. They need no token; the API calls that they make do.
pub(super) fn router() -> axum::Router {
    axum::Router::new()
}
