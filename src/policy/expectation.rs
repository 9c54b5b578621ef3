//! `expect`: sample requests, each with the class that it must get.

use std::str::FromStr;

use http::{HeaderMap, Uri};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Class, Header, Method, Value};

/// What must become of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Expected {
    /// A core route takes it.
    Core,
    /// An auxiliary route takes it.
    Auxiliary,
    /// A route with `respond` takes it.
    Respond,
}

impl From<Class> for Expected {
    fn from(class: Class) -> Self {
        match class {
            Class::Core => Self::Core,
            Class::Auxiliary => Self::Auxiliary,
        }
    }
}

impl Expected {
    /// The word in policies.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Auxiliary => "auxiliary",
            Self::Respond => "respond",
        }
    }
}

/// A request that a user describes: `POST /pay`, or `GET https://shop.example/ | x-beta: 1`.
#[derive(Clone, Debug)]
pub struct SampleRequest {
    /// Its method.
    pub method: http::Method,
    /// Its path and query, and its host if that matters.
    pub uri: Uri,
    /// Its headers.
    pub headers: HeaderMap,
}

impl SampleRequest {
    /// `url` is a path, or a URL with or without its scheme; each header is `Name: value`.
    pub fn new<'a>(
        method: Method,
        url: &str,
        headers: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, String> {
        let header = |line: &str| {
            let (name, value) = (line.split_once(':')).ok_or("write a header as `Name: value`")?;
            let (Header(name), Value(value)) = (name.trim().parse()?, value.parse()?);
            Ok::<_, String>((name, value))
        };
        let uri = if url.starts_with('/') || url.contains("://") {
            url.parse()
        } else {
            format!("http://{url}").parse()
        };
        Ok(Self {
            method: method.0,
            uri: uri.map_err(|_| format!("`{}` is not a path or URL", url.escape_debug()))?,
            headers: headers.into_iter().map(header).collect::<Result<_, _>>()?,
        })
    }

    /// The host that its URL or its headers name.
    pub fn host(&self) -> Option<&str> {
        (self.uri.host()).or_else(|| self.headers.get("host")?.to_str().ok())
    }

    /// Its path and query.
    pub fn target(&self) -> &str {
        self.uri.path_and_query().map_or("/", |it| it.as_str())
    }
}

impl FromStr for SampleRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(" | ");
        let words: Vec<_> = parts.next().unwrap_or(text).split_whitespace().collect();
        let [method, url] = words[..] else {
            return Err("write a method and a path or URL, as in \"POST /orders/7\"".into());
        };
        if url.contains(['{', '*']) {
            return Err("write one real request, with a value in place of each wildcard".into());
        }
        Self::new(method.parse()?, url, parts)
    }
}
