//! The signed entry in W3C `baggage` by which priority follows a request through other services.
//!
//! It reads `corelane-priority=RANK.EXPIRY.TAG`, with the expiry in milliseconds since 1970.

use std::hash::BuildHasher;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use foldhash::quality::FixedState;
use http::{HeaderMap, HeaderName, HeaderValue};
use ring::hmac;
use ring::rand::SystemRandom;

use crate::admission::overload::{Caller, Rank};
use crate::fields::tokens;

const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
const NAME: &str = "corelane-priority";
const KEY_VARIABLE: &str = "CORELANE_PRIORITY_KEY";
/// Third parties see entries, and could search for a shorter key.
const MIN_KEY: usize = 16;
/// The longest that an entry holds, however long its request may run.
const MAX_LIFE: Duration = Duration::from_mins(5);

/// Signs and checks entries.
pub struct Signer(hmac::Key);

/// Where a chain of calls began: how its requests are ordered, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descent {
    /// The rank below which none of them goes. It is never core.
    pub rank: Rank,
    expiry_ms: u128,
}

impl Descent {
    /// That of a request of `rank`, which may run for `life`.
    pub fn new(rank: Rank, life: Duration, now: SystemTime) -> Self {
        Self {
            rank: rank.min(Rank::Errand),
            expiry_ms: millis(now + life.min(MAX_LIFE)),
        }
    }

    /// Tells its chain of calls from most others: those that began in another millisecond.
    pub fn chain(self) -> Caller {
        Caller(FixedState::default().hash_one(self.expiry_ms))
    }
}

impl Signer {
    /// With the key in the environment, or else with one of its own.
    pub fn from_environment() -> anyhow::Result<Self> {
        let shared = std::env::var_os(KEY_VARIABLE).unwrap_or_default();
        let shared = shared.as_encoded_bytes().trim_ascii();
        if shared.is_empty() {
            let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
            return key
                .map(Self)
                .ok()
                .context("the system gives no random numbers");
        }
        ensure!(
            shared.len() >= MIN_KEY,
            "{KEY_VARIABLE} needs at least {MIN_KEY} characters; `openssl rand -hex 32` makes one"
        );
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, shared)))
    }

    /// Removes every entry, and gives the first if it holds. Other baggage stays.
    pub fn take(&self, headers: &mut HeaderMap, now: SystemTime) -> Option<Descent> {
        let descent = self.check(tokens(headers, &BAGGAGE).find_map(value)?, now);
        let others: Vec<_> = tokens(headers, &BAGGAGE)
            .filter(|it| value(it).is_none())
            .collect();
        match HeaderValue::from_bytes(&others.join(&b',')) {
            Ok(others) if !others.is_empty() => headers.insert(BAGGAGE, others),
            _ => headers.remove(BAGGAGE),
        };
        descent
    }

    /// Adds an entry. It goes first, since a service may drop the end of long baggage.
    pub fn put(&self, descent: Descent, headers: &mut HeaderMap) {
        let claim = format!("{}.{}", descent.rank as usize, descent.expiry_ms);
        let tag = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, claim.as_bytes()));
        let entry = format!("{NAME}={claim}.{tag}");
        let all: Vec<_> = [entry.as_bytes()]
            .into_iter()
            .chain(tokens(headers, &BAGGAGE))
            .collect();
        if let Ok(all) = HeaderValue::from_bytes(&all.join(&b',')) {
            headers.insert(BAGGAGE, all);
        }
    }

    fn check(&self, value: &[u8], now: SystemTime) -> Option<Descent> {
        let (claim, tag) = str::from_utf8(value).ok()?.rsplit_once('.')?;
        hmac::verify(
            &self.0,
            claim.as_bytes(),
            &BASE64_URL_SAFE_NO_PAD.decode(tag).ok()?,
        )
        .ok()?;
        let (rank, expiry_ms) = claim.split_once('.')?;
        Some(Descent {
            rank: *Rank::AUXILIARY.get(rank.parse::<usize>().ok()?)?,
            expiry_ms: expiry_ms
                .parse()
                .ok()
                .filter(|expiry| millis(now) < *expiry)?,
        })
    }
}

/// The value of a member of `baggage`, without its properties, if it is an entry.
fn value(member: &[u8]) -> Option<&[u8]> {
    let rest = member
        .strip_prefix(NAME.as_bytes())?
        .trim_ascii_start()
        .strip_prefix(b"=")?;
    rest.split(|byte| *byte == b';')
        .next()
        .map(<[u8]>::trim_ascii)
}

fn millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signer(key: &str) -> Signer {
        Signer(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
    }

    /// The rank that a payment's entry has, after `edit` and so many seconds, for a gateway with `key`.
    fn rank(key: &str, seconds: u64, edit: impl Fn(&str) -> String) -> Option<Rank> {
        let mut headers =
            HeaderMap::from_iter([(BAGGAGE, HeaderValue::from_static("a=1;p,b=%20"))]);
        let descent = Descent::new(Rank::Core, Duration::from_secs(30), UNIX_EPOCH);
        signer("ours").put(descent, &mut headers);
        headers.insert(
            BAGGAGE,
            edit(headers[BAGGAGE].to_str().unwrap()).try_into().unwrap(),
        );
        let taken = signer(key).take(&mut headers, UNIX_EPOCH + Duration::from_secs(seconds));
        assert_eq!(headers[BAGGAGE], "a=1;p,b=%20");
        taken.map(|descent| descent.rank)
    }

    #[test]
    fn an_entry_holds_however_a_service_spaces_it() {
        assert_eq!(rank("ours", 29, str::to_owned), Some(Rank::Errand));
        let spaced = |it: &str| it.replacen('=', " = ", 1).replacen(',', " ;x , ", 1);
        assert_eq!(rank("ours", 29, spaced), Some(Rank::Errand));
    }

    #[test]
    fn one_that_is_forged_altered_or_expired_is_only_removed() {
        assert_eq!(rank("theirs", 0, str::to_owned), None);
        assert_eq!(rank("ours", 0, |it| it.replace(".30000.", ".90000.")), None);
        assert_eq!(rank("ours", 30, str::to_owned), None);
    }
}
