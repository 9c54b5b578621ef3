//! Values that operators write as short text: `3s`, `85%`, `1MiB`, `100/s`.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{self, Visitor};

/// Gives a `FromStr` type its place in a policy: it is read from any YAML scalar, and
/// `$expected` describes it in errors and in the JSON Schema.
macro_rules! scalar {
    ($type:ty, $expected:literal) => {
        $crate::policy::units::scalar!($type, $expected, "string");
    };
    ($type:ty, $expected:literal, $json_type:tt) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::policy::units::Scalar::new($expected))
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": $json_type, "title": $expected })
            }
        }
    };
}
pub(crate) use scalar;

pub(crate) struct Scalar<T>(&'static str, PhantomData<T>);

impl<T> Scalar<T> {
    pub(crate) fn new(expected: &'static str) -> Self {
        Self(expected, PhantomData)
    }
}

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    /// figment has already turned a variable's `1.10` into 1.1, so a float is always an error: the
    /// type's own if it has one, and otherwise a request for quotes.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<T, E> {
        let _: T = self.visit_str(&format!("{value:?}"))?;
        Err(E::custom(format!(
            "this was read as the number {value}; put it in quotes"
        )))
    }
}

/// Any text. Whole numbers and booleans count as text too, as in `name: 2024`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(pub String);
scalar!(Text, "text", ["string", "integer", "boolean"]);

impl FromStr for Text {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.to_owned()))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A length of time, at most a year so that adding it to a clock cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Duration);
scalar!(Time, "a duration such as 500ms, 3s or 10m");

impl Time {
    /// The longest that a policy can say.
    pub const MAX: Duration = Duration::from_hours(366 * 24);

    /// Whole seconds.
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Lower case also keeps `10M` from meaning ten months.
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(time) if time <= Self::MAX => Ok(Self(time)),
            Ok(_) => Err(format!("`{text}` is longer than a year")),
            Err(_) if text.parse::<f64>().is_ok_and(|n| n > 0.0) => Err(format!(
                "`{text}` needs a unit, such as `{text}s` or `{text}ms`"
            )),
            Err(_) => Err(format!(
                "`{text}` is not a duration such as 500ms, 3s or 10m"
            )),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = humantime::format_duration(self.0).to_string();
        f.pad(&text.replace(' ', ""))
    }
}

/// A share from 0% to 100%, held in percent as it was written.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Percent(pub f64);
scalar!(Percent, "a percentage such as 50%");

impl Percent {
    /// The share from 0 to 1.
    pub fn ratio(self) -> f64 {
        self.0 / 100.0
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim()
            .strip_suffix(['%', '％'])
            .and_then(|number| number.trim().parse().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(Self)
            .ok_or_else(|| {
                format!("`{text}` is not a percentage from 0% to 100%; write it with the sign, as in 50%")
            })
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);
scalar!(Size, "a size such as 64KiB or 1MiB", ["string", "integer"]);

impl Size {
    /// Whole kibibytes.
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    /// Whole mebibytes.
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// The size as a length in memory.
    pub fn bytes(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size: Result<ByteSize, _> = text.trim().parse();
        size.map(|size| Self(size.0))
            .map_err(|_| format!("`{text}` is not a size such as 64KiB or 1MiB"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

/// So many requests in so much time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// How many.
    pub count: NonZeroU32,
    /// In what time; never zero.
    pub period: Duration,
}
scalar!(Rate, "a rate such as 100/s, 600/m or 6/500ms");

impl Rate {
    /// The rate in requests a second.
    pub fn per_second(self) -> f64 {
        f64::from(self.count.get()) / self.period.as_secs_f64()
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (count, period) = text.split_once('/')?;
            let time: Result<Time, _> = period.parse().or_else(|_| format!("1{period}").parse());
            Some(Self {
                count: count.trim().parse().ok()?,
                period: Some(time.ok()?.0).filter(|period| !period.is_zero())?,
            })
        };
        read().ok_or_else(|| {
            format!(
                "`{text}` is not a rate such as 100/s, 600/m or 6/500ms, with a whole count above 0"
            )
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.period {
            period if period == Duration::from_secs(1) => write!(f, "{}/s", self.count),
            period => write!(f, "{}/{}", self.count, Time(period)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        for (text, ms) in [
            ("3s", 3000),
            ("1.5s", 1500),
            ("3 S", 3000),
            ("10M", 600_000),
            ("1m30s", 90_000),
        ] {
            assert_eq!(text.parse(), Ok(Time(Duration::from_millis(ms))), "{text}");
        }
        assert!("30".parse::<Time>().unwrap_err().contains("`30s`"));
        assert!("2years".parse::<Time>().unwrap_err().contains("a year"));
    }

    #[test]
    fn a_bare_number_is_not_guessed_to_be_a_percentage() {
        assert_eq!("12.5 %".parse(), Ok(Percent(12.5)));
        for text in ["0.5", "50", "101%", "NaN%"] {
            assert!(text.parse::<Percent>().is_err(), "{text}");
        }
    }

    #[test]
    fn rates_survive_printing() {
        for text in ["100/s", "6/500ms", "600/1m"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
        }
        assert_eq!("600 / min".parse::<Rate>(), "600/1m".parse());
        assert!("0/s".parse::<Rate>().is_err() && "1/0s".parse::<Rate>().is_err());
    }
}
