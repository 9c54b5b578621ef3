//! The `static` fallback.

use std::path::Path;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::policy::Static;

/// A fixed answer, ready to send.
#[derive(Clone)]
pub struct Fixed {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

impl Fixed {
    /// The answer that `spec` describes; `file` is the contents of the file that it names.
    pub fn new(spec: &Static, file: Option<Bytes>) -> Self {
        let body = file
            .or_else(|| spec.body.clone().map(|text| text.0.into()))
            .unwrap_or_default();
        let mut headers: HeaderMap = (spec.headers.iter())
            .map(|(name, value)| (name.0.clone(), value.0.clone()))
            .collect();
        if let Some(content_type) = &spec.content_type {
            headers.insert(CONTENT_TYPE, content_type.0.clone());
        } else if !body.is_empty() {
            headers
                .entry(CONTENT_TYPE)
                .or_insert_with(|| guess_type(spec.file.as_deref(), &body));
        }
        let is_json = |value: &HeaderValue| value.to_str().is_ok_and(|name| name.contains("json"));
        // Windows editors start a file with a byte order mark, which JSON parsers reject.
        let body = match body.strip_prefix("\u{feff}".as_bytes()) {
            Some(rest) if headers.get(CONTENT_TYPE).is_some_and(is_json) => body.slice_ref(rest),
            _ => body,
        };
        Self {
            status: spec.status.0,
            headers,
            body,
        }
    }
}

fn guess_type(file: Option<&Path>, body: &[u8]) -> HeaderValue {
    let by_extension = file.and_then(|file| mime_guess::from_path(file).first_raw());
    let is_json = || serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok();
    HeaderValue::from_static(match by_extension {
        Some("text/html") => "text/html; charset=utf-8",
        Some(known) if known != "text/plain" => known,
        None if is_json() => "application/json",
        _ => "text/plain; charset=utf-8",
    })
}
