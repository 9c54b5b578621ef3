//! The words of HTTP and networking that appear in a policy, each checked as it is read.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use http::uri::Authority;
use http::{HeaderName, HeaderValue};
use ipnet::IpNet;
use url::Url;

use super::units::scalar;

/// An address to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);
scalar!(Listen, "an address such as 127.0.0.1:8080");

impl Listen {
    /// A port on loopback.
    pub const fn loopback(port: u16) -> Self {
        Self(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port))
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
        address.map(Self).map_err(|_| {
            format!("`{text}` is not an address and port; write 127.0.0.1:8080 for this machine only, or 0.0.0.0:8080 for every network")
        })
    }
}

/// An address or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(pub IpNet);
scalar!(Network, "an address or a range such as 10.0.0.0/8");

impl Network {
    /// Whether `address` is in one of `networks`.
    pub fn any_holds(networks: &[Self], address: IpAddr) -> bool {
        networks.iter().any(|network| network.0.contains(&address))
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| format!("`{text}` is not an address or a range such as 10.0.0.0/8"))
    }
}

/// A request method, in any case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Method(pub http::Method);
scalar!(Method, "a method such as GET");

impl Method {
    /// The registered methods. A misspelt one would silently unmatch a core route.
    const KNOWN: [&str; 19] = [
        "GET",
        "HEAD",
        "POST",
        "PUT",
        "PATCH",
        "DELETE",
        "OPTIONS",
        "TRACE",
        "QUERY",
        "PROPFIND",
        "PROPPATCH",
        "MKCOL",
        "COPY",
        "MOVE",
        "LOCK",
        "UNLOCK",
        "REPORT",
        "SEARCH",
        "PURGE",
    ];
}

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_uppercase();
        match name.parse() {
            Ok(method) if Self::KNOWN.contains(&name.as_str()) => Ok(Self(method)),
            _ if name.contains([',', ' ']) => {
                Err(format!("write several methods as a list: [{text}]"))
            }
            _ => Err(super::unknown("method", &name, Self::KNOWN)),
        }
    }
}

/// The name of a header.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Header(pub HeaderName);
scalar!(Header, "a header name");

impl Header {
    /// Whether it concerns one connection only, or is one of the gateway's own.
    pub(super) fn stops_at_gateway(&self) -> bool {
        const HOP_BY_HOP: [&str; 6] = [
            "connection",
            "expect",
            "keep-alive",
            "proxy-connection",
            "transfer-encoding",
            "upgrade",
        ];
        HOP_BY_HOP.contains(&self.0.as_str()) || self.0.as_str().starts_with("corelane-")
    }
}

impl FromStr for Header {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse()
            .map(Self)
            .map_err(|_| format!("`{text}` is not a header name"))
    }
}

impl Ord for Header {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.as_str().cmp(other.0.as_str())
    }
}

impl PartialOrd for Header {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// The value of a header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value(pub HeaderValue);
scalar!(Value, "a header value", ["string", "integer", "boolean"]);

impl Value {
    /// As a condition: what stands before a `*` at its end, which is any text.
    pub fn prefix(&self) -> Option<&[u8]> {
        self.0.as_bytes().strip_suffix(b"*")
    }

    /// As a condition: whether `sent` meets it.
    pub fn accepts(&self, sent: &[u8]) -> bool {
        (self.prefix()).map_or(self.0 == *sent, |prefix| sent.starts_with(prefix))
    }

    /// As a condition: whether any line of the header `name` meets it.
    pub fn is_in(&self, headers: &http::HeaderMap, name: &Header) -> bool {
        let mut values = headers.get_all(&name.0).iter();
        values.any(|value| self.accepts(value.as_bytes()))
    }
}

impl FromStr for Value {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        HeaderValue::from_bytes(text.trim().as_bytes())
            .map(Self)
            .map_err(|_| "a header value cannot hold line breaks or control characters")
    }
}

/// A host with an optional port, as in a `Host` header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(pub Authority);
scalar!(Host, "a host such as shop.internal");

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let host = text.parse().ok().filter(|_| !text.contains('@'));
        host.map(Self)
            .ok_or_else(|| format!("`{text}` is not a host such as shop.internal"))
    }
}

/// A scheme, host and port, with nothing after them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    /// Whether the scheme is `https`.
    pub tls: bool,
    /// The name or address.
    pub host: url::Host,
    /// The port, or the scheme's usual one.
    pub port: u16,
}
scalar!(Origin, "a URL such as http://10.0.0.7:8080");

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err("the URL must not hold a user name or password".into());
        }
        if !text.contains("://") {
            return Err(format!("`{text}` needs a scheme, as in `http://{text}`"));
        }
        let url = Url::parse(text).map_err(|error| format!("`{text}` is not a URL: {error}"))?;
        let ("http" | "https", Some(host), Some(port @ 1..)) =
            (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err(format!(
                "`{text}` must start with http:// or https://, and its port cannot be 0"
            ));
        };
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(format!(
                "`{text}` must end after the port; a route's `rewrite` changes paths"
            ));
        }
        Ok(Self {
            tls: url.scheme() == "https",
            host: host.to_owned(),
            port,
        })
    }
}

/// As a browser writes it in `Origin`: the usual port is left out.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, usual) = if self.tls {
            ("https", 443)
        } else {
            ("http", 80)
        };
        write!(f, "{scheme}://{}", self.host)?;
        if self.port != usual {
            write!(f, ":{}", self.port)?;
        }
        Ok(())
    }
}
