//! h2 closes the whole connection over a URL that is not UTF-8, a control character in a header, or
//! a name or method that is no token, though a load balancer may pass them on from any stranger. So
//! such a header block (HPACK, RFC 7541) is changed into one for which h2 resets the stream alone.
//!
//! Each name and value keeps its length, so that both ends' tables of earlier fields stay in step.

use std::borrow::Cow;

use httlib_huffman::DecoderSpeed;
use http::{HeaderName, Method};

/// Takes the place of each fatal byte. A URL that is sent again by its index stays malformed.
const FILLER: u8 = b'<';
/// The same for a whole name or method, which then means nothing to anyone.
const TOKEN_FILLER: u8 = b'!';
/// A field that HTTP/2 forbids, written so that it enters no table.
const FORBIDDEN: &[u8] = b"\x00\x0aconnection\x05close";

/// Which rules a field's value follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Method,
    OtherPseudo,
    Ordinary,
}

/// A name or a value, as it was sent.
struct Text<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

/// What to hand h2 instead of `block`. None if it is harmless, or is not HPACK at all.
pub(super) fn mend(block: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut mended, mut copied) = (block, Vec::new(), 0);
    while let Some(first) = rest.first() {
        // Section 6: a whole field by its index, a field to index, a table size, or another field.
        let (bits, has_value) = match first {
            0x80.. => (7, false),
            0x40..0x80 => (6, true),
            0x20..0x40 => (5, false),
            0..0x20 => (4, true),
        };
        let index = read_integer(&mut rest, bits)?;
        if !has_value {
            continue;
        }
        let mut replace = |text: &[u8], from: &[u8], to: &[u8]| {
            mended.extend_from_slice(&block[copied..block.len() - from.len()]);
            write_text(text, &mut mended);
            copied = block.len() - to.len();
        };
        // The static table starts with a request's pseudo-headers (appendix A).
        let field = match index {
            0 => {
                let (from, name) = (rest, Text::read(&mut rest)?.decode()?);
                Field::named(&name).unwrap_or_else(|| {
                    replace(&vec![TOKEN_FILLER; name.len()], from, rest);
                    Field::Ordinary
                })
            }
            2 | 3 => Field::Method,
            1 | 4..=7 => Field::OtherPseudo,
            _ => Field::Ordinary,
        };
        let (from, value) = (rest, Text::read(&mut rest)?);
        if (field == Field::Method || !value.is_plain())
            && let Some(harmless) = without_fatal_bytes(&value.decode()?, field)
        {
            replace(&harmless, from, rest);
        }
    }
    (copied > 0).then(|| [&mended, &block[copied..], FORBIDDEN].concat())
}

/// None if it has none.
fn without_fatal_bytes(value: &[u8], field: Field) -> Option<Vec<u8>> {
    if field == Field::Method {
        let is_fatal = !value.is_empty() && Method::from_bytes(value).is_err();
        return is_fatal.then(|| vec![TOKEN_FILLER; value.len()]);
    }
    let is_pseudo = field == Field::OtherPseudo;
    if is_pseudo && str::from_utf8(value).is_ok() {
        return None;
    }
    let is_fatal = |byte: u8| match byte {
        0x80.. => is_pseudo,
        _ => byte.is_ascii_control() && byte != b'\t',
    };
    let replace = |&byte: &u8| if is_fatal(byte) { FILLER } else { byte };
    (value.iter().copied().any(is_fatal)).then(|| value.iter().map(replace).collect())
}

impl Field {
    /// None if the name is fatal. An empty one is too, but nothing of its length is not.
    fn named(name: &[u8]) -> Option<Self> {
        match name {
            b":method" => Some(Self::Method),
            b":authority" | b":scheme" | b":path" | b":protocol" => Some(Self::OtherPseudo),
            _ => (name.is_empty() || HeaderName::from_lowercase(name).is_ok())
                .then_some(Self::Ordinary),
        }
    }
}

impl<'a> Text<'a> {
    fn read(input: &mut &'a [u8]) -> Option<Self> {
        let is_huffman = *input.first()? >= 0x80;
        let length = read_integer(input, 7)?;
        let bytes = input.split_off(..length)?;
        Some(Self { bytes, is_huffman })
    }

    /// Whether it is surely printable ASCII. The Huffman code of every other byte starts with ten
    /// ones (appendix B), which saves decoding nearly every value twice.
    fn is_plain(&self) -> bool {
        if self.is_huffman {
            let has_ten_ones = |pair: &[u8]| pair[0].trailing_ones() + pair[1].leading_ones() >= 10;
            !self.bytes.contains(&0xff) && !self.bytes.windows(2).any(has_ten_ones)
        } else {
            self.bytes.iter().all(|byte| matches!(byte, b' '..=b'~'))
        }
    }

    fn decode(&self) -> Option<Cow<'a, [u8]>> {
        if !self.is_huffman {
            return Some(self.bytes.into());
        }
        let mut decoded = Vec::new();
        httlib_huffman::decode(self.bytes, &mut decoded, DecoderSpeed::FourBits).ok()?;
        Some(decoded.into())
    }
}

/// Section 5.1. It starts in the last `bits` of the first byte.
fn read_integer(input: &mut &[u8], bits: u8) -> Option<usize> {
    let most = (1 << bits) - 1;
    let mut value = usize::from(*input.split_off_first()?) & most;
    if value < most {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *input.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn write_text(text: &[u8], output: &mut Vec<u8>) {
    let low_bits = |number: usize| number.to_le_bytes()[0] & 0x7f;
    output.push(low_bits(text.len().min(0x7f)));
    if let Some(mut beyond) = text.len().checked_sub(0x7f) {
        while beyond >= 0x80 {
            output.push(0x80 | low_bits(beyond));
            beyond >>= 7;
        }
        output.push(low_bits(beyond));
    }
    output.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: &[u8] = b"\x44";
    const COOKIE: &[u8] = b"\x0f\x11";

    fn field(name: &[u8], value: &[u8], is_huffman: bool) -> Vec<u8> {
        let (mut field, mut coded) = (name.to_vec(), Vec::new());
        httlib_huffman::encode(value, &mut coded).unwrap();
        write_text(if is_huffman { &coded } else { value }, &mut field);
        field[name.len()] |= u8::from(is_huffman) << 7;
        field
    }

    #[test]
    fn every_fatal_byte_is_found_wherever_its_code_starts() {
        for (byte, before) in (0..=u8::MAX).flat_map(|byte| (0..8).map(move |at| (byte, at))) {
            let is_control = byte.is_ascii_control() && byte != b'\t';
            for (name, is_fatal) in [(PATH, byte >= 0x80), (COOKIE, is_control)] {
                let value = |byte| [vec![b'a'; before], vec![byte, b'0']].concat();
                let expected = [&field(name, &value(FILLER), false), FORBIDDEN].concat();
                for is_huffman in [false, true] {
                    let mended = mend(&field(name, &value(byte), is_huffman));
                    assert_eq!(mended, is_fatal.then(|| expected.clone()), "{byte:#x}");
                }
            }
        }
    }

    #[test]
    fn the_fields_around_a_long_value_stay_as_they_were() {
        let utf8 = field(PATH, "/caf\u{e9}".as_bytes(), true);
        assert_eq!(mend(&utf8), None);
        for length in [126, 127, 254, 255, 20_000] {
            let block = |byte| {
                let value = field(b"\x00\x05:path", &vec![byte; length], false);
                [&b"\x3f\xe1\x1f\x82"[..], &value, &utf8, b"\xff\x01"].concat()
            };
            assert_eq!(
                mend(&block(0xe9)),
                Some([&block(FILLER), FORBIDDEN].concat())
            );
        }
    }

    #[test]
    fn nothing_that_was_mended_is_still_fatal() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value: Vec<_> = (0..random.usize(..6)).map(|_| random.u8(..)).collect();
            let mut block = field(&[random.u8(..)], &value, false);
            block[1] |= random.u8(..) & 0x81;
            assert_eq!(mend(&block).and_then(|mended| mend(&mended)), None);
        }
    }
}
