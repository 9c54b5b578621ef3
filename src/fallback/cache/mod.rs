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

use self::key::Key;
use crate::budget::{Budget, Share};
use crate::events::{Events, Kind};
use crate::policy::{Cached, Limits, Route};

/// What an entry and each of its headers cost beyond their bytes.
const ENTRY_OVERHEAD: usize = 512;
const HEADER_OVERHEAD: usize = 160;
/// A cache that has skipped this many answers and stored none says so.
const NEVER_FILLS: u64 = 20;
const TOO_LARGE: &str = "the answer is larger than limits.cache_entry";

/// The cached answers of every route.
pub struct Store {
    entries: moka::sync::Cache<Key, Arc<Entry>>,
    capacity: u64,
    max_entry: usize,
    /// Answers that are still arriving.
    arriving: Arc<Budget>,
    events: Events,
}

enum Entry {
    Varies(Vec<HeaderName>),
    Answer {
        headers: HeaderMap,
        body: Bytes,
        stored: Instant,
    },
}

/// One route's view of the store.
pub struct Cache {
    route: String,
    /// Covers everything that decides what a request is answered with, so that a reload which
    /// changes any of it starts afresh.
    scope: String,
    spec: Cached,
    store: Arc<Store>,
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
pub struct Recording {
    cache: Arc<Cache>,
    key: Key,
    variants: Option<(Key, Vec<HeaderName>)>,
    headers: HeaderMap,
    body: Vec<u8>,
    share: Share,
}

impl Store {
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
            .weigher(|_, entry: &Arc<Entry>| u32::try_from(entry.size()).unwrap_or(u32::MAX))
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
}

impl Entry {
    fn size(&self) -> usize {
        ENTRY_OVERHEAD
            + match self {
                Self::Varies(names) => names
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
        store: &Arc<Store>,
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
        if let Entry::Varies(names) = &*entry {
            entry = self
                .store
                .entries
                .get(&key::variant(&primary, names, &head.headers))?;
        }
        let Entry::Answer {
            headers,
            body,
            stored,
        } = &*entry
        else {
            return None;
        };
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
    ) -> Option<Box<Recording>> {
        // An outage must not bring back what the upstream has since denied or withdrawn. On a
        // shared route, one caller's denial says nothing about the others.
        match answer.status.as_u16() {
            401 | 403 if !self.spec.shared => self.forget(head, client),
            410 => self.forget(head, client),
            _ => {}
        }
        let varies_by = match answer.status {
            StatusCode::OK => key::varies_by(&head.headers, &answer.headers),
            _ => Err("the upstream does not answer 200"),
        };
        let names = varies_by.map_err(|why| self.skip(why)).ok()?;
        let primary = key::primary(&self.scope, self.spec.shared, head, client);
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
        Some(Box::new(Recording {
            cache: self.clone(),
            key: if names.is_empty() {
                primary
            } else {
                key::variant(&primary, &names, &head.headers)
            },
            variants: (!names.is_empty()).then_some((primary, names)),
            headers: kept.filter_map(copy).collect(),
            body: Vec::new(),
            share: self.store.arriving.force(0),
        }))
    }

    fn forget(&self, head: &Parts, client: IpAddr) {
        let primary = key::primary(&self.scope, self.spec.shared, head, client);
        let entries = &self.store.entries;
        if let Some(Entry::Varies(names)) = entries.remove(&primary).as_deref() {
            entries.invalidate(&key::variant(&primary, names, &head.headers));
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
                Kind::Gateway,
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

impl Recording {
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
        let answer = Entry::Answer {
            headers: self.headers,
            body: self.body.into_boxed_slice().into(),
            stored: now,
        };
        entries.insert(self.key, Arc::new(answer));
        if let Some((primary, names)) = self.variants {
            entries.insert(primary, Arc::new(Entry::Varies(names)));
        }
        self.cache.status.lock().stored += 1;
    }
}
