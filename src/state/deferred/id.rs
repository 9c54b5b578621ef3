//! The id of a deferred request.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A version 7 UUID (RFC 9562), since it also serves as an `Idempotency-Key`, and some servers want
/// a UUID there. Ids sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id(pub(super) u128);

impl Id {
    pub(super) fn new(now: Timestamp, random: [u8; 8]) -> Self {
        let micros = u128::try_from(now.as_microsecond()).unwrap_or(0);
        let time = (micros / 1000) << 16 | 0x7000 | (micros % 1000 * 4096 / 1000);
        let random = 1 << 63 | u64::from_be_bytes(random) >> 2;
        Self(time << 64 | u128::from(random))
    }

    /// When the request was accepted.
    pub(super) fn time(self) -> Timestamp {
        let millis = i64::try_from(self.0 >> 80).unwrap_or(0);
        Timestamp::from_millisecond(millis).unwrap_or_default()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = format!("{:032x}", self.0);
        for place in [20, 16, 12, 8] {
            text.insert(place, '-');
        }
        f.write_str(&text)
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().replace('-', "");
        match u128::from_str_radix(&digits, 16) {
            Ok(id) if digits.len() == 32 => Ok(Self(id)),
            _ => Err("not the id of a deferred request, which is a UUID".into()),
        }
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_version_7_uuid() {
        let time = Timestamp::from_millisecond(0x017f_22e2_79b0).unwrap();
        let id = Id::new(time, [0xff; 8]);
        assert_eq!(id.to_string(), "017f22e2-79b0-7000-bfff-ffffffffffff");
        assert_eq!((id.to_string().parse(), id.time()), (Ok(id), time));
    }
}
