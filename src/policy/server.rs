//! An upstream's servers and their health check. Each has a short form and a long one.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use http::uri::PathAndQuery;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::units::scalar;
use super::{Origin, Text, Time};

/// Reads a `$name` from text, or from the map that its derived code reads.
macro_rules! short_or_long {
    ($name:ident, $short:ty, $long:ident, $expecting:literal) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any(Forms::<Self, $short, $long>($expecting, PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let forms = [generator.subschema_for::<$short>(), generator.subschema_for::<$long>()];
                json_schema!({ "anyOf": forms })
            }
        }

        impl std::ops::Deref for $name {
            type Target = $long;

            fn deref(&self) -> &$long {
                &self.0
            }
        }

        impl From<$long> for $name {
            fn from(long: $long) -> Self {
                Self(long)
            }
        }
    };
}

struct Forms<T, Short, Long>(&'static str, PhantomData<(T, Short, Long)>);

impl<'de, T: From<Long>, Short: FromStr<Err = String>, Long: Deserialize<'de> + From<Short>>
    Visitor<'de> for Forms<T, Short, Long>
{
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let short: Short = text.trim().parse().map_err(E::custom)?;
        Ok(Long::from(short).into())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        Long::deserialize(MapAccessDeserializer::new(map)).map(T::from)
    }
}

/// One entry of `servers`: a URL, or a URL with a weight.
#[derive(Clone, Debug, PartialEq)]
pub struct Server(WeightedServer);
short_or_long!(
    Server,
    Origin,
    WeightedServer,
    "a URL such as http://10.0.0.7:8080"
);

/// A server with its share of the requests.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WeightedServer {
    /// Where it is.
    pub url: Origin,
    /// Its share of the requests while it is well, which a name divides among its addresses. At 0
    /// it is used only when no other is well. Default: 1.
    pub weight: Option<u32>,
}

impl From<Origin> for WeightedServer {
    fn from(url: Origin) -> Self {
        Self { url, weight: None }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.url.fmt(f)?;
        self.weight
            .map_or(Ok(()), |weight| write!(f, " with weight {weight}"))
    }
}

/// An upstream's `health`: a path, or the longer form.
#[derive(Clone, Debug, PartialEq)]
pub struct Health(HealthCheck);
short_or_long!(Health, HealthPath, HealthCheck, "a path such as /ready");

impl Health {
    /// The shortest time between checks.
    pub const MIN_INTERVAL: Duration = Duration::from_millis(100);
}

/// How to ask a server whether it is ready.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthCheck {
    /// The path to get. A status from 200 to 399 means ready.
    pub path: Option<HealthPath>,
    /// Asks gRPC's health service instead.
    #[serde(default)]
    pub grpc: bool,
    /// The gRPC service to ask about. Default: the whole server.
    pub service: Option<Text>,
    /// The time between checks. Default: 1s.
    #[serde(default = "default_interval")]
    pub interval: Time,
}

fn default_interval() -> Time {
    Time::secs(1)
}

impl From<HealthPath> for HealthCheck {
    fn from(path: HealthPath) -> Self {
        Self {
            path: Some(path),
            grpc: false,
            service: None,
            interval: default_interval(),
        }
    }
}

/// A path, perhaps with a query.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthPath(pub PathAndQuery);
scalar!(HealthPath, "a path such as /ready");

impl FromStr for HealthPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = text.parse().ok().filter(|_| text.starts_with('/'));
        path.map(Self)
            .ok_or_else(|| format!("`{text}` is not a path such as /ready"))
    }
}
