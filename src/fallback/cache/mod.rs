//! The `cached` fallback: the last complete 200 to the same GET from the same caller.

mod key;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AGE, CONTENT_LENGTH, DATE, SET_COOKIE, TRAILER};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::key::CacheKey;
use crate::budget::{Budget, Share};
use crate::events::{EventKind, Events};
use crate::policy::{Cached, Limits, Route};

/// What an entry and each of its headers cost beyond their bytes.
const ENTRY_OVERHEAD: usize = 512;
const HEADER_OVERHEAD: usize = 160;
/// A cache that has skipped this many answers and stored none says so.
const NEVER_FILLS: u64 = 20;
const TOO_LARGE: &str = "the answer is larger than limits.cache_entry";

/// The cached answers of every route.
pub struct CacheStore {
    entries: moka::sync::Cache<CacheKey, Arc<CacheEntry>>,
    capacity: u64,
    max_entry: usize,
    /// Answers that are still arriving.
    arriving: Arc<Budget>,
    events: Events,
}

/// An answer counts only while the entries that it depends on are the ones that it was stored
/// under. So removing one withdraws all of its answers, and evicting one can never revive any.
enum CacheEntry {
    /// The headers that a page varies by, and a random number that is part of its variants' keys.
    Varies(Vec<HeaderName>, u64),
    /// Credentials that have not been rejected since this random number was drawn.
    Accepted(u64),
    Answer {
        headers: HeaderMap,
        body: Bytes,
        stored: Instant,
        credentials: Option<(CacheKey, u64)>,
    },
}

/// One route's view of the store.
pub struct Cache {
    route: String,
    /// Covers everything that decides what a request is answered with, so that a reload which
    /// changes any of it starts afresh.
    scope: String,
    spec: Cached,
    store: Arc<CacheStore>,
    status: Mutex<CacheStatus>,
}

/// A cached fallback, as `status` shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CacheStatus {
    /// Answers stored so far.
    pub stored: u64,
    /// Answers that could not be stored.
    pub skipped: u64,
    /// Why the last of those could not.
    pub skipped_because: Option<String>,
}

/// A copy of an answer that is on its way to the client. Only [`Self::finish`] stores it.
pub struct CacheCopy {
    cache: Arc<Cache>,
    key: CacheKey,
    credentials: Option<(CacheKey, u64)>,
    headers: HeaderMap,
    body: Vec<u8>,
    share: Share,
}

impl CacheStore {
    /// A store within `limits`. It is `previous` if those have not changed.
    pub fn new(limits: &Limits, previous: Option<&Arc<Self>>, events: &Events) -> Arc<Self> {
        let (capacity, max_entry) = (limits.cache.0, limits.cache_entry.bytes());
        if let Some(same) =
            previous.filter(|old| (old.capacity, old.max_entry) == (capacity, max_entry))
        {
            return same.clone();
        }
        let entries = moka::sync::Cache::builder()
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .weigher(|_, entry: &Arc<CacheEntry>| u32::try_from(entry.size()).unwrap_or(u32::MAX))
            .max_capacity(capacity);
        let arriving = Arc::<Budget>::default();
        arriving.set_limit(limits.cache.bytes());
        Arc::new(Self {
            entries: entries.build(),
            capacity,
            max_entry,
            arriving,
            events: events.clone(),
        })
    }

    /// Withdraws every answer that was given to the credentials of a request that got 401.
    pub fn reject(&self, request: &HeaderMap) {
        if let Some(key) = key::credentials(request) {
            self.entries.invalidate(&key);
        }
    }

    fn accept(&self, request: &HeaderMap) -> Option<(CacheKey, u64)> {
        let key = key::credentials(request)?;
        let fresh = || Arc::new(CacheEntry::Accepted(fastrand::u64(..)));
        match *self.entries.get_with(key, fresh) {
            CacheEntry::Accepted(number) => Some((key, number)),
            _ => None,
        }
    }

    fn still_accepts(&self, (key, number): &(CacheKey, u64)) -> bool {
        matches!(self.entries.get(key).as_deref(), Some(CacheEntry::Accepted(own)) if own == number)
    }

    /// Where the answer to `request` goes, if it varies by `names`.
    fn place(&self, primary: CacheKey, names: Vec<HeaderName>, request: &HeaderMap) -> CacheKey {
        if names.is_empty() {
            return primary;
        }
        let edition = match self.entries.get(&primary).as_deref() {
            Some(CacheEntry::Varies(own, edition)) if *own == names => *edition,
            _ => fastrand::u64(..),
        };
        let key = key::variant(&primary, edition, &names, request);
        (self.entries).insert(primary, Arc::new(CacheEntry::Varies(names, edition)));
        key
    }
}

impl CacheEntry {
    fn size(&self) -> usize {
        ENTRY_OVERHEAD
            + match self {
                Self::Accepted(_) => 0,
                Self::Varies(names, _) => names
                    .iter()
                    .map(|name| HEADER_OVERHEAD + name.as_str().len())
                    .sum(),
                Self::Answer { headers, body, .. } => {
                    let fields = headers
                        .iter()
                        .map(|(name, value)| HEADER_OVERHEAD + name.as_str().len() + value.len());
                    body.len() + fields.sum::<usize>()
                }
            }
    }
}

impl Cache {
    /// The cache of the route `name`. An unchanged one carries over from `previous`.
    pub fn new(
        name: &str,
        route: &Route,
        spec: &Cached,
        store: &Arc<CacheStore>,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let scope = format!(
            "{:?}",
            (
                name,
                spec.shared,
                &route.upstream,
                &route.strip_prefix,
                &route.rewrite,
                &route.request_headers
            )
        );
        let unchanged = previous.filter(|old| {
            old.scope == scope && old.spec == *spec && Arc::ptr_eq(&old.store, store)
        });
        unchanged.cloned().unwrap_or_else(|| {
            Arc::new(Self {
                route: name.to_owned(),
                scope,
                spec: spec.clone(),
                store: store.clone(),
                status: Mutex::default(),
            })
        })
    }

    /// The stored answer to a GET that has no body, with its `Age`.
    pub fn get(&self, head: &Parts, client: IpAddr, now: Instant) -> Option<Response<Bytes>> {
        let primary = key::primary(&self.scope, self.spec.shared, head, client);
        let mut entry = self.store.entries.get(&primary)?;
        if let CacheEntry::Varies(names, edition) = &*entry {
            entry =
                self.store
                    .entries
                    .get(&key::variant(&primary, *edition, names, &head.headers))?;
        }
        let CacheEntry::Answer {
            headers,
            body,
            stored,
            credentials,
        } = &*entry
        else {
            return None;
        };
        if credentials.is_some_and(|it| !self.store.still_accepts(&it)) {
            return None;
        }
        let age = Some(now.saturating_duration_since(*stored))
            .filter(|age| *age <= self.spec.max_age.0)?;
        let earlier = headers
            .get(AGE)
            .and_then(|age| age.to_str().ok()?.parse().ok());
        let mut response = Response::new(body.clone());
        *response.headers_mut() = headers.clone();
        let age = age.saturating_add(Duration::from_secs(earlier.unwrap_or(0)));
        response.headers_mut().insert(AGE, age.as_secs().into());
        Some(response)
    }

    /// Starts to copy the answer to a GET that had no body, if it may be stored.
    pub fn record(
        self: &Arc<Self>,
        head: &Parts,
        client: IpAddr,
        answer: &http::response::Parts,
    ) -> Option<Box<CacheCopy>> {
        let (shared, request) = (self.spec.shared, &head.headers);
        let primary = key::primary(&self.scope, shared, head, client);
        let varies_by = match answer.status {
            StatusCode::OK => key::check_cookies(shared, request, &answer.headers)
                .and_then(|()| key::varies_by(request, &answer.headers)),
            _ => Err("the upstream does not answer 200"),
        };
        if varies_by.is_err() && self.is_withdrawn_by(answer.status) {
            self.store.entries.invalidate(&primary);
        }
        let names = varies_by.map_err(|why| self.skip(why)).ok()?;
        let kept = answer
            .headers
            .iter()
            .filter(|(name, _)| ![SET_COOKIE, DATE, CONTENT_LENGTH, TRAILER].contains(name));
        // Fresh copies, since a value that hyper parsed pins its whole read buffer.
        let copy = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((
                name.clone(),
                HeaderValue::from_bytes(value.as_bytes()).ok()?,
            ))
        };
        Some(Box::new(CacheCopy {
            cache: self.clone(),
            key: self.store.place(primary, names, request),
            credentials: (!shared).then(|| self.store.accept(request)).flatten(),
            headers: kept.filter_map(copy).collect(),
            body: Vec::new(),
            share: self.store.arriving.force(0),
        }))
    }

    /// An outage must not bring back what the upstream has since denied, moved or replaced. On a
    /// shared route, only what it says of the page counts, and not what it says to one caller.
    fn is_withdrawn_by(&self, status: StatusCode) -> bool {
        match status.as_u16() {
            301 | 308 | 404 | 410 | 451 => true,
            206 | 304 | 408 | 412 | 416 | 425 | 429 | 500.. => false,
            _ => !self.spec.shared,
        }
    }

    /// Notes why an answer was not stored.
    fn skip(&self, why: &'static str) {
        let never_fills = {
            let mut status = self.status.lock();
            status.skipped += 1;
            if status.skipped_because.as_deref() != Some(why) {
                status.skipped_because = Some(why.to_owned());
            }
            (status.stored, status.skipped) == (0, NEVER_FILLS)
        };
        if never_fills {
            let message = format!("the cached fallback has stored nothing: {why}");
            self.store.events.emit(
                EventKind::Gateway,
                &self.route,
                message,
                json!({ "skipped": NEVER_FILLS }),
            );
        }
    }

    /// How it is filling.
    pub fn status(&self) -> CacheStatus {
        self.status.lock().clone()
    }
}

impl CacheCopy {
    /// Adds a piece of the body, or gives up.
    pub fn append(mut self: Box<Self>, chunk: &[u8]) -> Option<Box<Self>> {
        if self.body.len() + chunk.len() > self.cache.store.max_entry {
            self.cache.skip(TOO_LARGE);
        } else if self.share.grow(chunk.len()) {
            self.body.extend_from_slice(chunk);
            return Some(self);
        } else {
            self.cache
                .skip("more than limits.cache is arriving at once");
        }
        None
    }

    /// Stores the answer, whose body has ended properly.
    pub fn finish(self, now: Instant) {
        let entries = &self.cache.store.entries;
        let answer = CacheEntry::Answer {
            headers: self.headers,
            body: self.body.into_boxed_slice().into(),
            stored: now,
            credentials: self.credentials,
        };
        entries.insert(self.key, Arc::new(answer));
        self.cache.status.lock().stored += 1;
    }
}
