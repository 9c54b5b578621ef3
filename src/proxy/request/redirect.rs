//! What the port of `redirect_http` answers.

use http::header::{HOST, LOCATION};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Response, StatusCode};

use super::answer::Answer;
use super::refusal::Refusal;

const NO_HOST: Refusal = Refusal::bad_request("The request names no host to redirect to.");

/// A redirect to the same host and target over HTTPS.
///
/// A client that came to port 80 is sent to 443, whatever a container or a load balancer maps that
/// to. One that came to any other is sent to `tls_port`.
pub(super) fn to_https(head: &Parts, tls_port: u16) -> Result<Response<Answer>, Refusal> {
    let host = head.headers.get(HOST).ok_or(NO_HOST)?;
    let authority = Authority::try_from(host.as_bytes()).or(Err(NO_HOST))?;
    let port = match (authority.port_u16(), tls_port) {
        (None | Some(80), _) | (_, 443) => String::new(),
        _ => format!(":{tls_port}"),
    };
    let (host, path) = (authority.host(), head.uri.path());
    let location = match head.uri.query() {
        Some(query) => format!("https://{host}{port}{path}?{query}"),
        None => format!("https://{host}{port}{path}"),
    };
    let mut response = Response::new(Answer::empty());
    // Unlike a 301, it makes a client repeat its method and body.
    *response.status_mut() = StatusCode::PERMANENT_REDIRECT;
    (response.headers_mut()).insert(LOCATION, HeaderValue::try_from(location).or(Err(NO_HOST))?);
    Ok(response)
}
