//! The headers that the gateway adds to a request which lacks them.
//!
//! They are kept beside its head and written out with it. Putting them into the head's map costs
//! more than 1% of a request, so that is done only for a step that reads them.

use http::header::HOST;
use http::{HeaderMap, HeaderValue};

use crate::fields::{ADDED, AddedHeader, REQUEST_ID, map_entry};

/// The headers that one request is given. Its head has none of them.
#[derive(Default)]
pub(crate) struct Added {
    pub(super) client: Option<HeaderValue>,
    pub(super) scheme: Option<&'static str>,
    /// Whether `Host` is repeated as `X-Forwarded-Host`.
    pub(super) repeats_host: bool,
    id: Option<[u8; 32]>,
}

impl Added {
    /// Gives the request an id, unless `headers` have one.
    pub(crate) fn identify(&mut self, headers: &mut HeaderMap) {
        match headers.get(REQUEST_ID) {
            Some(sent) if !sent.is_empty() => return,
            Some(_) => drop(headers.remove(REQUEST_ID)),
            None => {}
        }
        let digits = self.id.insert([0; _]);
        let _ = hex::encode_to_slice(fastrand::u128(..).to_ne_bytes(), digits);
    }

    /// The id that it gave.
    pub(crate) fn id(&self) -> Option<&[u8]> {
        self.id.as_ref().map(|id| &id[..])
    }

    /// Their names and values, for a request with `headers`.
    pub(crate) fn lines<'a>(&'a self, headers: &'a HeaderMap) -> [AddedHeader<'a>; 4] {
        let host = headers.get(HOST).filter(|_| self.repeats_host);
        // In the order of `ADDED`.
        let values = [
            self.scheme.map(str::as_bytes),
            host.map(HeaderValue::as_bytes),
            self.client.as_ref().map(HeaderValue::as_bytes),
            self.id(),
        ];
        std::array::from_fn(|at| Some((&ADDED[at], values[at]?)))
    }

    /// Moves them into `headers`.
    pub(crate) fn put_into(&mut self, headers: &mut HeaderMap) {
        let fields = std::mem::take(self).lines(headers).map(map_entry);
        headers.extend(fields.into_iter().flatten());
    }
}
