//! Routes that the gateway answers itself. They are written under `routes`, and kept apart from
//! those that are forwarded, so that no guard ever sees one.

use std::collections::BTreeMap;

use http::header::LOCATION;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::{FinalStatus, Header, HeaderEdits, Match, Route, Static, Text, Value};

/// A route that the gateway answers itself. It is never shed.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Responder {
    /// The requests that belong to this route. The most specific route wins.
    #[serde(rename = "match")]
    pub matches: Match,
    /// The answer.
    pub respond: Respond,
    /// Changes to the answer's headers, on top of the gateway's.
    #[serde(default)]
    pub response_headers: HeaderEdits,
}

/// An answer of the gateway's own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Respond {
    /// Default: 200.
    pub status: FinalStatus,
    /// The body, which is sent as JSON if it is JSON, and otherwise as plain text.
    pub body: Option<Text>,
    /// Its headers, such as `Location` or `Content-Type`.
    pub headers: BTreeMap<Header, Value>,
}

impl Respond {
    /// The same answer as a `static` fallback would describe it.
    pub fn as_static(&self) -> Static {
        Static {
            status: self.status,
            body: self.body.clone(),
            headers: self.headers.clone(),
            ..Static::default()
        }
    }

    /// What is wrong with it, each under its key.
    pub(super) fn mistakes(&self) -> Vec<(&'static str, String)> {
        let fixed = self.headers.keys().filter_map(Header::why_fixed);
        let mut mistakes: Vec<_> = fixed.map(|why| ("headers", why)).collect();
        if self.body.as_ref().is_some_and(|it| !it.is_empty()) {
            mistakes.extend(self.status.why_no_body().map(|why| ("body", why)));
        }
        if let status @ (301..=303 | 307 | 308) = self.status.0.as_u16()
            && !self.headers.contains_key(&Header(LOCATION))
        {
            let why = format!("a {status} needs `headers: {{ location: URL }}`");
            mistakes.push(("status", why));
        }
        mistakes
    }
}

/// The schema of `routes`, which holds both kinds.
pub(super) fn routes_schema(generator: &mut SchemaGenerator) -> Schema {
    let kinds = [
        generator.subschema_for::<Route>(),
        generator.subschema_for::<Responder>(),
    ];
    json_schema!({ "type": "object", "additionalProperties": { "anyOf": kinds } })
}
