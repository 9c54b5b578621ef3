//! A request's place in a trace, and the W3C `traceparent` header. Every request reads and writes
//! one, so this avoids the SDK's propagator, which allocates several times and accepts ids of the
//! wrong length.

use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub(super) const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

const LENGTH: usize = 55;

/// A span, as another service knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TraceParent {
    pub(super) trace: u128,
    pub(super) span: u64,
    pub(super) sampled: bool,
    /// Whether the caller vouches that the trace id is random, which samplers rely on.
    pub(super) random: bool,
}

impl TraceParent {
    /// The caller's span. Two headers are as good as none.
    pub(super) fn of_caller(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(TRACEPARENT).iter();
        let value = values.next().filter(|_| values.next().is_none())?;
        Self::parse(value.as_bytes())
    }

    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let (text, rest) = text.split_first_chunk::<LENGTH>()?;
        let well_ended = match field(&text[..2])? {
            [0] => rest.is_empty(),
            [0xff] => false,
            // A later version may add fields.
            _ => matches!(rest, [] | [b'-', ..]),
        };
        let [flags] = field(&text[53..])?;
        let context = Self {
            trace: u128::from_be_bytes(field(&text[3..35])?),
            span: u64::from_be_bytes(field(&text[36..52])?),
            sampled: flags & 1 == 1,
            random: flags & 2 == 2,
        };
        let separated = [text[2], text[35], text[52]] == *b"---";
        (well_ended && separated && context.trace != 0 && context.span != 0).then_some(context)
    }

    pub(super) fn flags(self) -> u8 {
        u8::from(self.sampled) | (u8::from(self.random) << 1)
    }

    pub(super) fn text(self) -> [u8; LENGTH] {
        let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
        let _ = hex::encode_to_slice(self.trace.to_be_bytes(), &mut text[3..35]);
        let _ = hex::encode_to_slice(self.span.to_be_bytes(), &mut text[36..52]);
        text[54] += self.flags();
        text
    }
}

fn field<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).ok()?;
    (!digits.iter().any(u8::is_ascii_uppercase)).then_some(bytes)
}

/// A request's place in a trace.
pub(super) struct Trace {
    pub(super) own: TraceParent,
    /// The caller's span and its `tracestate`.
    pub(super) parent: Option<(u64, Option<HeaderValue>)>,
    /// For a deferred delivery, the span that accepted the request.
    pub(super) link: Option<TraceParent>,
}

impl Trace {
    /// With tracing off, the caller's trace, for the access log.
    pub(super) fn of_caller(headers: &HeaderMap) -> Option<Self> {
        TraceParent::of_caller(headers).map(|own| Self {
            own,
            parent: None,
            link: None,
        })
    }

    pub(super) fn id(&self) -> String {
        format!("{:032x}", self.own.trace)
    }

    pub(super) fn traceparent(&self) -> String {
        String::from_utf8_lossy(&self.own.text()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0123456789abcdef0011223344556677-00000000000000a1-01";

    #[test]
    fn a_header_survives_a_round_trip() {
        let context = TraceParent::parse(GOOD.as_bytes()).unwrap();
        assert_eq!((context.span, context.sampled), (0xa1, true));
        assert_eq!(context.text(), GOOD.as_bytes());
    }

    #[test]
    fn a_later_version_is_read_as_far_as_it_is_known() {
        let later = format!("07{}-more", &GOOD[2..]);
        assert_eq!(
            TraceParent::parse(later.as_bytes()),
            TraceParent::parse(GOOD.as_bytes())
        );
    }

    #[test]
    fn a_malformed_header_is_no_context() {
        for bad in [
            GOOD[..54].to_owned(),
            GOOD.to_uppercase(),
            format!("{GOOD}-more"),
            format!("ff{}", &GOOD[2..]),
            format!("07{}x", &GOOD[2..]),
            GOOD.replace('-', "_"),
            GOOD.replace("a1", "00"),
            GOOD.replace("a1", "é"),
            format!("00-{:032}{}", 0, &GOOD[35..]),
        ] {
            assert_eq!(TraceParent::parse(bad.as_bytes()), None, "{bad}");
        }
    }
}
