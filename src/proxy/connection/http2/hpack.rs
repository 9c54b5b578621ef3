//! The representations of HPACK (RFC 7541), as they are read from and written to a header block.

use std::borrow::Cow;

use httlib_huffman::DecoderSpeed;

/// One instruction of a block (section 6).
pub(super) enum Instruction<'a> {
    Indexed(u32),
    Literal {
        name: FieldName<'a>,
        value: FieldText<'a>,
        enters_table: bool,
    },
    Resize(u32),
}

pub(super) enum FieldName<'a> {
    Indexed(u32),
    Text(FieldText<'a>),
}

/// A name or a value, as it was sent.
#[derive(Clone, Copy)]
pub(super) struct FieldText<'a> {
    pub(super) bytes: &'a [u8],
    is_huffman: bool,
}

/// Why there is no instruction at the start of some bytes.
pub(super) enum NoInstruction {
    Incomplete,
    /// A text that is not worth holding. It starts `left` bytes before the end of the input, and
    /// takes `length` bytes with its prefix.
    TooLong {
        left: usize,
        length: usize,
    },
    Invalid,
}

impl<'a> Instruction<'a> {
    /// Takes one off `input`, unless it has a text of more than `longest` bytes.
    pub(super) fn read(input: &mut &'a [u8], longest: usize) -> Result<Self, NoInstruction> {
        let bits = match input.first().ok_or(NoInstruction::Incomplete)? {
            0x80.. => return read_integer(input, 7).map(Self::Indexed),
            0x20..0x40 => return read_integer(input, 5).map(Self::Resize),
            0x40..0x80 => 6,
            0..0x20 => 4,
        };
        let name = match read_integer(input, bits)? {
            0 => FieldName::Text(FieldText::read(input, longest)?),
            index => FieldName::Indexed(index),
        };
        Ok(Self::Literal {
            name,
            value: FieldText::read(input, longest)?,
            enters_table: bits == 6,
        })
    }
}

impl<'a> FieldText<'a> {
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            is_huffman: false,
        }
    }

    fn read(input: &mut &'a [u8], longest: usize) -> Result<Self, NoInstruction> {
        let left = input.len();
        let is_huffman = *input.first().ok_or(NoInstruction::Incomplete)? >= 0x80;
        let length = read_integer(input, 7)? as usize;
        if length > longest {
            let length = left - input.len() + length;
            return Err(NoInstruction::TooLong { left, length });
        }
        let bytes = input.split_off(..length).ok_or(NoInstruction::Incomplete)?;
        Ok(Self { bytes, is_huffman })
    }

    /// Whether it is surely printable ASCII. The Huffman code of every other byte starts with ten
    /// ones (appendix B), which saves decoding nearly every value twice.
    pub(super) fn is_printable(self) -> bool {
        if self.is_huffman {
            let has_ten_ones = |pair: &[u8]| pair[0].trailing_ones() + pair[1].leading_ones() >= 10;
            !self.bytes.contains(&0xff) && !self.bytes.windows(2).any(has_ten_ones)
        } else {
            self.bytes.iter().all(|byte| matches!(byte, b' '..=b'~'))
        }
    }

    pub(super) fn decode(self) -> Option<Cow<'a, [u8]>> {
        if !self.is_huffman {
            return Some(self.bytes.into());
        }
        let mut decoded = Vec::new();
        httlib_huffman::decode(self.bytes, &mut decoded, DecoderSpeed::FourBits).ok()?;
        Some(decoded.into())
    }

    pub(super) fn write(self, output: &mut Vec<u8>) {
        let low_bits = |number: usize| number.to_le_bytes()[0] & 0x7f;
        output.push(u8::from(self.is_huffman) << 7 | low_bits(self.bytes.len().min(0x7f)));
        if let Some(mut beyond) = self.bytes.len().checked_sub(0x7f) {
            while beyond >= 0x80 {
                output.push(0x80 | low_bits(beyond));
                beyond >>= 7;
            }
            output.push(low_bits(beyond));
        }
        output.extend_from_slice(self.bytes);
    }
}

/// Section 5.1. It starts in the last `bits` of the first byte.
fn read_integer(input: &mut &[u8], bits: u8) -> Result<u32, NoInstruction> {
    let mut next =
        || (input.split_off_first().map(|byte| u32::from(*byte))).ok_or(NoInstruction::Incomplete);
    let most = (1 << bits) - 1;
    let mut value = next()? & most;
    if value < most {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(NoInstruction::Invalid)
}
