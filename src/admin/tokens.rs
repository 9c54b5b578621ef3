//! Who may use the API.

use std::sync::Arc;

use anyhow::ensure;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use super::api::{Access, TOKEN_VARIABLE};
use super::problem::ApiError;
use crate::state::{ADMIN_TOKEN, Folder, secret_from_env};

const READ_TOKEN_VARIABLE: &str = "CORELANE_ADMIN_READ_TOKEN";

/// Digests, so that a comparison takes the same time whatever the length of the guess.
pub(super) struct Tokens {
    full: Digest,
    read: Option<Digest>,
}

impl Tokens {
    /// Also returns the token with full access.
    pub(super) fn load(folder: &Folder) -> anyhow::Result<(Self, String)> {
        let full =
            secret_from_env(TOKEN_VARIABLE)?.map_or_else(|| folder.secret(ADMIN_TOKEN), Ok)?;
        let read = secret_from_env(READ_TOKEN_VARIABLE)?;
        ensure!(
            read.as_ref() != Some(&full),
            "{READ_TOKEN_VARIABLE} must differ from the token with full access"
        );
        ensure!(
            !(read.iter().chain([&full])).any(|token| token.contains(char::is_control)),
            "an admin token cannot hold line breaks or control characters"
        );
        let tokens = Self {
            full: digest(&SHA256, full.as_bytes()),
            read: read.map(|token| digest(&SHA256, token.as_bytes())),
        };
        Ok((tokens, full))
    }

    fn access(&self, headers: &HeaderMap) -> Option<Access> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
        let given = digest(&SHA256, token.trim_ascii());
        let is = |known: &Digest| bool::from(known.as_ref().ct_eq(given.as_ref()));
        let (full, read_only) = (is(&self.full), self.read.as_ref().is_some_and(is));
        let known = scheme.eq_ignore_ascii_case(b"bearer ") && (full || read_only);
        known.then_some(Access { read_only })
    }
}

/// Lets only callers with a token through.
pub(super) async fn guard(
    State(tokens): State<Arc<Tokens>>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(access) = tokens.access(request.headers()) else {
        let why = "send the admin token as `Authorization: Bearer TOKEN`";
        let problem = ApiError::new(StatusCode::UNAUTHORIZED, why);
        return ([(WWW_AUTHENTICATE, "Bearer")], problem).into_response();
    };
    request.extensions_mut().insert(access);
    ([(CACHE_CONTROL, "no-store")], next.run(request).await).into_response()
}

pub(super) async fn access(Extension(access): Extension<Access>) -> Json<Access> {
    Json(access)
}

impl Access {
    pub(super) fn may_change(self) -> Result<(), ApiError> {
        if self.read_only {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "this token can only read",
            ));
        }
        Ok(())
    }
}
