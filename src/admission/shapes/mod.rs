//! Learns a route's endpoints from the method and the shape of the path.
//!
//! A segment is either a *name*, which tells endpoints apart, or a value such as an id, which does
//! not. Only hashes are kept, each of which covers the whole path up to its segment. A name that
//! the service answers with a 4xx is forgotten at once, so a scanner leaves nothing behind.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use http::Method;

use super::Seconds;

/// The most endpoints of one route. Requests of any further shape count as one more.
pub const MAX_ENDPOINTS: usize = 256;
const MAX_NAMES: usize = 4 * MAX_ENDPOINTS;
/// Segments beyond this many do not tell endpoints apart.
pub const MAX_DEPTH: usize = 8;
/// A position with more different names than this holds values, such as slugs. Few APIs have more
/// resources side by side; a gRPC service may have more methods, and has no values in its paths.
const MAX_SIBLINGS: usize = 64;
/// A name is shown as text, and is safe from being pushed out, after this many requests. A token
/// or a person's name in a path seldom recurs so often.
pub const OFTEN: u32 = 16;
/// Among values, one that takes more than one request in this many becomes a name again.
const PROMINENT: u32 = 8;
/// What has not been asked for in this time may make room for something new.
pub const UNUSED: Seconds = 3600.0;
/// A full table is searched for room at most this often.
const SWEEP: Seconds = 1.0;

/// An endpoint of a route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The same on every replica and after every reload.
    pub id: u64,
    /// Such as `GET /users/{id}/orders`. It holds only characters that are safe to print.
    pub text: Arc<str>,
}

impl Shape {
    /// The endpoint of all requests for whose own there is no room.
    pub fn other() -> Self {
        static TEXT: LazyLock<Arc<str>> = LazyLock::new(|| "any other".into());
        Self {
            id: 0,
            text: TEXT.clone(),
        }
    }
}

/// What tells a request's endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Asked<'a> {
    /// Its method.
    pub method: &'a Method,
    /// Its path, with no query.
    pub path: &'a str,
    /// Whether it is a gRPC call.
    pub grpc: bool,
}

impl Asked<'static> {
    /// A request that is not at hand yet. Its endpoint is [`Shape::other`].
    pub const UNKNOWN: Self = Self {
        method: &Method::POST,
        path: "",
        grpc: false,
    };
}

/// A name in a request's path that the service has not yet answered to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Untried {
    hash: u64,
    /// Whether it is seen for the first time, so that the request's endpoint is not the one that
    /// its path will have from now on.
    pub is_new: bool,
}

/// The endpoints of one route, each with a `T`.
#[derive(Clone, Debug)]
pub struct Shapes<T> {
    names: HashMap<u64, SegmentName>,
    /// By the hash of the path before them.
    positions: HashMap<u64, Position>,
    endpoints: HashMap<u64, ShapeEntry<T>>,
    swept_at: Seconds,
}

#[derive(Clone, Copy, Debug, Default)]
struct RecentUse {
    requests: u32,
    latest: Seconds,
}

#[derive(Clone, Copy, Debug)]
struct SegmentName {
    position: u64,
    /// The nearest name before it.
    parent: u64,
    confirmed: bool,
    used: RecentUse,
}

#[derive(Clone, Copy, Debug, Default)]
struct Position {
    names: usize,
    /// Once it holds values: the commonest of them lately, and its lead.
    leader: Option<(u64, u32)>,
}

#[derive(Clone, Debug)]
struct ShapeEntry<T> {
    shape: Shape,
    /// The segments that its text shows, a bit for each.
    shown: u32,
    used: RecentUse,
    value: T,
}

/// A path, as the names read it.
#[derive(Default)]
struct ReadPath {
    hash: u64,
    /// A bit for each segment that is a name, and for each of those that may be shown.
    named: u32,
    shown: u32,
    untried: Option<Untried>,
}

impl RecentUse {
    fn note(&mut self, now: Seconds) {
        (self.requests, self.latest) = (self.requests.saturating_add(1), now);
    }

    fn is_established(self, now: Seconds) -> bool {
        self.requests >= OFTEN && now - self.latest < UNUSED
    }
}

impl<T> Default for Shapes<T> {
    fn default() -> Self {
        Self {
            names: HashMap::default(),
            positions: HashMap::default(),
            endpoints: HashMap::default(),
            swept_at: f64::NEG_INFINITY,
        }
    }
}

impl<T: Default> Shapes<T> {
    /// The endpoint of a request. Pass what is [`Untried`] to [`Shapes::answered`].
    pub fn find(&mut self, asked: Asked, now: Seconds) -> (&Shape, &mut T, Option<Untried>) {
        self.make_room(now);
        let reading = self.read(asked, now);
        let mut id = extend(reading.hash, method_name(asked.method));
        let full = self.endpoints.len() >= MAX_ENDPOINTS && !self.endpoints.contains_key(&id);
        if full || asked.path.is_empty() {
            id = 0;
        }
        let entry = self.endpoints.entry(id).or_insert_with(|| ShapeEntry {
            shape: match id {
                0 => Shape::other(),
                _ => Shape {
                    id,
                    text: reading.describe(asked),
                },
            },
            shown: reading.shown,
            used: RecentUse::default(),
            value: T::default(),
        });
        if id != 0 && entry.shown != reading.shown {
            (entry.shown, entry.shape.text) = (reading.shown, reading.describe(asked));
        }
        entry.used.note(now);
        (&entry.shape, &mut entry.value, reading.untried)
    }

    /// Takes in whether the service knew the path of a request.
    pub fn answered(&mut self, Untried { mut hash, .. }: Untried, known: bool) {
        if known {
            while let Some(name) = self.names.get_mut(&hash).filter(|name| !name.confirmed) {
                name.confirmed = true;
                hash = name.parent;
            }
        } else if let Some(name) = self.names.get(&hash).filter(|name| !name.confirmed) {
            let position = self.positions.entry(name.position).or_default();
            position.names = position.names.saturating_sub(1);
            self.names.remove(&hash);
        }
    }

    /// An endpoint, unless it has been forgotten.
    pub fn get(&mut self, id: u64) -> Option<(&Shape, &mut T)> {
        let entry = self.endpoints.get_mut(&id)?;
        Some((&entry.shape, &mut entry.value))
    }

    /// Every endpoint.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Shape, &mut T)> {
        let entries = self.endpoints.values_mut();
        entries.map(|entry| (&entry.shape, &mut entry.value))
    }

    fn read(&mut self, asked: Asked, now: Seconds) -> ReadPath {
        let (mut reading, mut parent, mut learning) = (ReadPath::default(), 0, true);
        for (depth, segment) in segments(asked.path).take(MAX_DEPTH + 1).enumerate() {
            let position = reading.hash;
            reading.hash = extend(position, "");
            if depth == MAX_DEPTH || !could_be_name(segment, asked.grpc) {
                continue;
            }
            let hash = extend(position, segment);
            if let Some(name) = self.names.get_mut(&hash) {
                name.used.note(now);
                (reading.hash, parent) = (hash, hash);
                reading.named |= 1 << depth;
                reading.shown |= u32::from(name.used.requests >= OFTEN) << depth;
                if !name.confirmed && learning {
                    reading.untried = Some(Untried {
                        hash,
                        is_new: false,
                    });
                }
            } else if learning && self.has_room_for(hash, position, asked.grpc, now) {
                // Seen once, it still counts as a value, and so makes no endpoint.
                let mut used = RecentUse::default();
                used.note(now);
                let name = SegmentName {
                    position,
                    parent,
                    confirmed: false,
                    used,
                };
                self.names.insert(hash, name);
                (reading.untried, learning) = (Some(Untried { hash, is_new: true }), false);
            }
        }
        reading
    }

    /// Takes a place for a new name at a position, if it should have one.
    fn has_room_for(&mut self, hash: u64, at: u64, grpc: bool, now: Seconds) -> bool {
        if self.names.len() >= MAX_NAMES || self.positions.len() >= MAX_NAMES {
            return false;
        }
        let most = if grpc { MAX_ENDPOINTS } else { MAX_SIBLINGS };
        let position = self.positions.entry(at).or_default();
        match &mut position.leader {
            Some((leader, lead)) if *leader == hash && *lead >= PROMINENT * OFTEN => *lead = 0,
            Some((leader, lead)) => {
                if *lead == 0 || *leader == hash {
                    (*leader, *lead) = (hash, *lead + PROMINENT);
                }
                *lead -= 1;
                return false;
            }
            None if position.names >= most => {
                let here = self.names.values().filter(|name| name.position == at);
                if here.filter(|name| name.confirmed).count() > most * 3 / 4 {
                    position.leader = Some((hash, 0));
                }
                let values = position.leader.is_some();
                self.names.retain(|_, name| {
                    let stays = name.used.is_established(now) || !values;
                    let stays = name.position != at || (name.confirmed && stays);
                    position.names -= usize::from(!stays);
                    stays
                });
                return false;
            }
            None => {}
        }
        position.names += 1;
        true
    }

    /// When a table is full, keeps only what is in regular use.
    fn make_room(&mut self, now: Seconds) {
        let names = self.names.len().max(self.positions.len());
        let full = names >= MAX_NAMES || self.endpoints.len() >= MAX_ENDPOINTS;
        if !full || now - self.swept_at < SWEEP {
            return;
        }
        self.swept_at = now;
        self.endpoints
            .retain(|_, entry| entry.used.is_established(now));
        self.names
            .retain(|_, name| name.confirmed && name.used.is_established(now));
        self.positions.retain(|_, position| {
            position.names = 0;
            position.leader.is_some() && names < MAX_NAMES
        });
        for name in self.names.values() {
            self.positions.entry(name.position).or_default().names += 1;
        }
    }
}

impl ReadPath {
    fn describe(&self, asked: Asked) -> Arc<str> {
        let show = |(depth, segment)| match (self.named >> depth & 1, self.shown >> depth & 1) {
            _ if depth == MAX_DEPTH => "**",
            (_, 1) => segment,
            (1, _) => "{new}",
            _ => "{id}",
        };
        let segments = segments(asked.path).take(MAX_DEPTH + 1).enumerate();
        let path = segments.map(show).collect::<Vec<_>>().join("/");
        format!("{} /{path}", method_name(asked.method)).into()
    }
}

/// The segments of a path that are not empty.
pub fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    // Over so few bytes, a plain scan beats the search that a lone `'/'` would set up.
    path.split(['/']).filter(|segment| !segment.is_empty())
}

fn extend(hash: u64, text: &str) -> u64 {
    FixedState::default().hash_one((hash, text))
}

/// A client can make methods up.
fn method_name(method: &Method) -> &str {
    match method.as_str() {
        name @ ("GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS") => name,
        _ => "OTHER",
    }
}

/// `orders`, `v1` and `oauth2` could be. Numbers, UUIDs, hashes, dates and addresses could not.
fn could_be_name(segment: &str, grpc: bool) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-~:".contains(&byte);
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    let longest = match (grpc, digits) {
        (true, _) => 128,
        (false, 0) => 40,
        (false, _) => 7,
    };
    segment.len() <= longest && 2 * digits <= segment.len() && segment.bytes().all(plain)
}

#[cfg(test)]
mod tests;
