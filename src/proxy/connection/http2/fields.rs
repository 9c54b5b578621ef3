//! Decides what h2 gets to see of each header block.
//!
//! h2 closes the whole connection over a head that is far too large, a URL that is not UTF-8, or a
//! name or value that is not valid, though a load balancer may pass those on from any stranger. So
//! the gateway follows the client's table of earlier fields itself, and hands h2 a stand-in for
//! such a block, which costs only its own stream. From then on h2's table is out of step, and every
//! block is spelled out for it.

use httlib_hpack::table::Table;
use http::{HeaderName, HeaderValue, Method};

use super::hpack::{FieldName, FieldText, Instruction, NoInstruction};

/// RFC 9113, section 6.5.2: the table's size, and what each field adds to the size of a head.
const TABLE_SIZE: u32 = 4096;
const FIELD_OVERHEAD: usize = 32;
/// A text of this many bytes is larger than the table, even in the longest Huffman codes.
const BEYOND_TABLE: usize = 16 << 10;
/// A few bytes can name a large field again and again, so the work for one block has a bound.
const FLOOD: usize = 8 << 20;
/// A field that HTTP/2 forbids, for which h2 resets the stream.
const FORBIDDEN: &[u8] = b"\x00\x0aconnection\x05close";
/// The others of that kind (section 8.2.2), and the fields that come first, once each (section 8.3).
const OF_ONE_HOP: [&[u8]; 5] = [
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"transfer-encoding",
    b"upgrade",
];
const PSEUDO: [&[u8]; 5] = [
    b":method",
    b":scheme",
    b":authority",
    b":path",
    b":protocol",
];

/// The header blocks of one connection.
pub(super) struct Fields {
    table: Table<'static>,
    /// The largest head.
    limit: usize,
    /// Whether h2 has seen every block as it was sent.
    is_in_step: bool,
    block: Block,
}

/// The block that is arriving.
#[derive(Default)]
struct Block {
    /// The start of an instruction, and how many more bytes of it are dropped unread.
    unread: Vec<u8>,
    skip: usize,
    size: usize,
    /// One bit for each of [`PSEUDO`] that may no longer come.
    closed: u8,
    is_malformed: bool,
    spelled_out: Vec<u8>,
}

/// What h2 is to read for a block.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Passed {
    AsSent,
    Instead(Vec<u8>),
}

impl Fields {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            table: Table::with_dynamic_size(TABLE_SIZE),
            limit,
            is_in_step: true,
            block: Block::default(),
        }
    }

    /// Takes a piece of a block that goes on. Nothing is held beyond the limit, however long it
    /// is. None if it is a flood or not HPACK, neither of which a load balancer passes on.
    pub(super) fn continues(&mut self, piece: &[u8]) -> Option<()> {
        self.is_in_step = false;
        self.read(piece)
    }

    /// The same for the last piece of a head, or of trailers.
    pub(super) fn ends(&mut self, piece: &[u8], is_head: bool) -> Option<Passed> {
        self.read(piece)?;
        let block = std::mem::take(&mut self.block);
        let instead = if !block.unread.is_empty() || block.skip > 0 {
            return None;
        } else if block.size >= self.limit && is_head {
            oversized(self.limit)
        } else if block.is_malformed || (!is_head && 2 * block.size >= self.limit) {
            // h2 would silently cut trailers that reach the limit once they are decoded.
            FORBIDDEN.to_vec()
        } else if self.is_in_step {
            return Some(Passed::AsSent);
        } else {
            block.spelled_out
        };
        self.is_in_step = false;
        Some(Passed::Instead(instead))
    }

    fn read(&mut self, piece: &[u8]) -> Option<()> {
        let skipped = self.block.skip.min(piece.len());
        self.block.skip -= skipped;
        let mut joined = std::mem::take(&mut self.block.unread);
        let mut input = &piece[skipped..];
        if !joined.is_empty() {
            joined.extend_from_slice(input);
            input = &joined;
        }
        while !input.is_empty() {
            let mut rest = input;
            match Instruction::read(&mut rest, self.limit.max(BEYOND_TABLE)) {
                Ok(instruction) => self.follow(instruction)?,
                Err(NoInstruction::Incomplete) => break,
                Err(NoInstruction::Invalid) => return None,
                // A shorter text takes its place, which empties the table just the same.
                Err(NoInstruction::TooLong { left, length }) => {
                    let (before, text) = input.split_at(input.len() - left);
                    self.block.unread = before.to_vec();
                    FieldText::of(&[0; BEYOND_TABLE]).write(&mut self.block.unread);
                    (self.block.skip, self.block.size) = (length, self.limit);
                    return self.read(text);
                }
            }
            input = rest;
        }
        let done = joined.len().saturating_sub(input.len());
        self.block.unread = if joined.is_empty() {
            input.to_vec()
        } else {
            joined.drain(..done);
            joined
        };
        Some(())
    }

    fn follow(&mut self, instruction: Instruction) -> Option<()> {
        let is_in_step = self.is_in_step;
        match instruction {
            Instruction::Resize(size) if size > TABLE_SIZE => return None,
            Instruction::Resize(size) => self.table.update_max_dynamic_size(size),
            Instruction::Indexed(index) => {
                let (name, value) = self.table.get(index)?;
                self.block.size += name.len() + value.len() + FIELD_OVERHEAD;
                // What is in both tables has been through h2 before.
                if !is_in_step && self.block.size < self.limit {
                    self.block.check(name, FieldText::of(value))?;
                    self.block.spell_out(name, FieldText::of(value));
                }
            }
            Instruction::Literal {
                name,
                value,
                enters_table,
            } => {
                let name = match name {
                    FieldName::Indexed(index) => self.table.get(index)?.0.into(),
                    FieldName::Text(text) => text.decode()?,
                };
                self.block.size += name.len() + value.bytes.len() + FIELD_OVERHEAD;
                if self.block.size < self.limit {
                    self.block.check(&name, value)?;
                    if !is_in_step {
                        self.block.spell_out(&name, value);
                    }
                }
                if enters_table {
                    let name = name.into_owned();
                    self.table.insert(name, value.decode()?.into_owned());
                }
            }
        }
        (self.block.size < FLOOD).then_some(())
    }
}

impl Block {
    /// h2 resets only the stream over some of these faults, but only in a block of one frame.
    fn check(&mut self, name: &[u8], value: FieldText) -> Option<()> {
        let is_valid = if let Some(position) = PSEUDO.iter().position(|pseudo| *pseudo == name) {
            let is_in_place = self.closed & (1 << position) == 0;
            self.closed |= 1 << position;
            is_in_place
                && match name {
                    b":method" => Method::from_bytes(&value.decode()?).is_ok(),
                    _ => value.is_printable() || str::from_utf8(&value.decode()?).is_ok(),
                }
        } else {
            self.closed = u8::MAX;
            HeaderName::from_lowercase(name).is_ok()
                && !OF_ONE_HOP.contains(&name)
                && (name != b"te" || *value.decode()? == *b"trailers")
                && (value.is_printable() || HeaderValue::from_bytes(&value.decode()?).is_ok())
        };
        self.is_malformed |= !is_valid;
        Some(())
    }

    fn spell_out(&mut self, name: &[u8], value: FieldText) {
        self.spelled_out.push(0);
        FieldText::of(name).write(&mut self.spelled_out);
        value.write(&mut self.spelled_out);
    }
}

/// A short block that is just over `limit` once decoded, to which h2 answers 431: a table of the
/// full size, one field that enters it, and that field's index again and again.
fn oversized(limit: usize) -> Vec<u8> {
    const VALUE: [u8; 1024] = [b'x'; _];
    let mut block = b"\x3f\xe1\x1f\x40\x01x".to_vec();
    FieldText::of(&VALUE).write(&mut block);
    block.resize(block.len() + limit / VALUE.len(), 0xbe);
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 64 << 10;
    const PATH: &[u8] = b"\x44";
    const COOKIE: &[u8] = b"\x60";

    fn field(name: &[u8], value: &[u8], is_huffman: bool) -> Vec<u8> {
        let (mut field, mut coded) = (name.to_vec(), Vec::new());
        httlib_huffman::encode(value, &mut coded).unwrap();
        FieldText::of(if is_huffman { &coded } else { value }).write(&mut field);
        field[name.len()] |= u8::from(is_huffman) << 7;
        field
    }

    fn instead(block: &[u8]) -> Passed {
        Passed::Instead(block.to_vec())
    }

    #[test]
    fn every_fatal_byte_is_found_wherever_its_code_starts_and_again_by_its_index() {
        for (byte, before) in (0..=u8::MAX).flat_map(|byte| (0..8).map(move |at| (byte, at))) {
            let is_control = byte.is_ascii_control() && byte != b'\t';
            for (name, is_fatal) in [(PATH, byte >= 0x80), (COOKIE, is_control)] {
                let value = [vec![b'a'; before], vec![byte, b'0']].concat();
                let expected = Some(if is_fatal {
                    instead(FORBIDDEN)
                } else {
                    Passed::AsSent
                });
                for is_huffman in [false, true] {
                    let mut fields = Fields::new(LIMIT);
                    assert_eq!(
                        fields.ends(&field(name, &value, is_huffman), true),
                        expected
                    );
                    assert_eq!(fields.ends(b"\xbe", true), expected, "{byte:#x}");
                }
            }
        }
    }

    #[test]
    fn the_table_is_followed_through_a_head_of_any_size_that_is_never_held() {
        let long = vec![b'a'; 300_000];
        let long_name = [field(b"\x00", &long, true), field(b"", &long, false)].concat();
        for (huge, is_kept) in [(field(COOKIE, &long, true), false), (long_name, true)] {
            for size in [7, 1000, 16 << 10] {
                let mut fields = Fields::new(LIMIT);
                let block = [
                    &field(PATH, b"/a", false)[..],
                    &huge,
                    &field(COOKIE, b"b", false),
                ];
                for piece in block.concat().chunks(size) {
                    fields.continues(piece).unwrap();
                    assert!(fields.block.unread.len() + fields.block.spelled_out.len() < LIMIT);
                }
                assert_eq!(fields.ends(b"", true), Some(instead(&oversized(LIMIT))));
                let both = instead(b"\0\x05:path\x02/a\0\x06cookie\x01b");
                assert_eq!(fields.ends(b"\xbf\xbe", true), is_kept.then_some(both));
            }
        }
    }

    #[test]
    fn random_bytes_never_give_a_block_beyond_the_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut fields = Fields::new(8 << 10);
            let value: Vec<_> = (0..random.usize(..2000))
                .map(|_| random.u8(32..127))
                .collect();
            let mut block = field(COOKIE, &value, false);
            block.extend(
                (0..random.usize(..20))
                    .map(|_| *random.choice(&[0xbe, 0xbe, 0x90, 0x60, 1]).unwrap()),
            );
            let (first, last) = block.split_at(random.usize(..block.len()));
            if let Some(passed) = fields
                .continues(first)
                .and_then(|()| fields.ends(last, true))
            {
                assert!(matches!(passed, Passed::Instead(block) if block.len() < 8 << 10));
            }
        }
    }
}
