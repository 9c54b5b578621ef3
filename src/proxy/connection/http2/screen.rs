//! Follows the frames that an HTTP/2 client sends, so that h2 reads each header block only as
//! [`Fields`] passes it.

use std::borrow::Cow;

use super::fields::{Fields, Passed};

/// RFC 9113, sections 3.4, 4.1, 4.2, 6.2 and 6.10.
const PREFACE: usize = 24;
const HEAD: usize = 9;
const MAX_PAYLOAD: usize = 16 << 10;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 32;
const PRIORITY_FIELDS: usize = 5;
/// A block of more frames is a flood: up to 8 MiB, and more than any load balancer passes on.
const MAX_FRAMES: usize = 512;
/// A CONTINUATION of nothing, for which h2 ends the connection as a protocol error.
const FATAL: [u8; HEAD] = [0, 0, 0, CONTINUATION, 0, 0, 0, 0, 0];

pub(super) struct Screen {
    /// What is left of something that is passed on as it is.
    skip: usize,
    /// The start of a frame.
    held: Vec<u8>,
    fields: Fields,
    /// The first frame of a block that goes on, and how many it has had.
    open: Option<(Head, usize)>,
    latest_stream: [u8; 4],
}

/// What to do with this many bytes.
enum Step {
    Pass(usize),
    Replace(usize, Vec<u8>),
}

#[derive(Clone, Copy)]
struct Head {
    length: usize,
    kind: u8,
    flags: u8,
    stream: [u8; 4],
}

impl Screen {
    /// For heads of less than `limit`.
    pub(super) fn new(limit: usize) -> Self {
        Self {
            skip: PREFACE,
            held: Vec::new(),
            fields: Fields::new(limit),
            open: None,
            latest_stream: [0; 4],
        }
    }

    /// What h2 is to read instead of `fresh`. None if that is `fresh` itself, as it usually is.
    pub(super) fn filter(&mut self, fresh: &[u8]) -> Option<Vec<u8>> {
        let mut input = Cow::Borrowed(fresh);
        if !self.held.is_empty() {
            self.held.extend_from_slice(fresh);
            input = Cow::Owned(std::mem::take(&mut self.held));
        }
        let (mut output, mut copied, mut at) = (Vec::new(), 0, 0);
        loop {
            let skipped = self.skip.min(input.len() - at);
            self.skip -= skipped;
            at += skipped;
            match self.step(&input[at..]) {
                Some(Step::Pass(length)) => self.skip = length,
                Some(Step::Replace(length, frames)) => {
                    output.extend_from_slice(&input[copied..at]);
                    output.extend(frames);
                    at += length;
                    copied = at;
                }
                None => break,
            }
        }
        if matches!(input, Cow::Borrowed(_)) && copied == 0 && at == input.len() {
            return None;
        }
        output.extend_from_slice(&input[copied..at]);
        self.held = match at {
            0 => input.into_owned(),
            _ => input[at..].to_vec(),
        };
        Some(output)
    }

    /// For input that starts with a frame. None if more of it is needed.
    fn step(&mut self, input: &[u8]) -> Option<Step> {
        let head = Head::read(input)?;
        let length = HEAD + head.length;
        // h2 ends the connection over a frame that is too long.
        if (head.kind != HEADERS && self.open.is_none()) || head.length > MAX_PAYLOAD {
            return Some(Step::Pass(length));
        }
        let step = self.block_step(head, input.get(HEAD..length)?);
        Some(step.unwrap_or_else(|| Step::Replace(length, FATAL.to_vec())))
    }

    /// For a frame that starts a block or comes within one. None if it breaks the protocol.
    fn block_step(&mut self, head: Head, payload: &[u8]) -> Option<Step> {
        let length = HEAD + head.length;
        let (first, frames, piece) = match self.open.take() {
            None => (head, 1, head.piece(payload)?),
            Some((first, frames)) => {
                let follows = (head.kind, head.stream) == (CONTINUATION, first.stream);
                (follows && frames < MAX_FRAMES).then_some((first, frames + 1, payload))?
            }
        };
        if head.flags & END_HEADERS == 0 {
            self.fields.continues(piece)?;
            self.open = Some((first, frames));
            return Some(Step::Replace(length, Vec::new()));
        }
        let is_head = first.stream > self.latest_stream;
        self.latest_stream = self.latest_stream.max(first.stream);
        Some(match self.fields.ends(piece, is_head)? {
            Passed::AsSent => Step::Pass(length),
            Passed::Instead(block) => Step::Replace(length, first.frames(&block)),
        })
    }
}

impl Head {
    fn read(input: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, stream @ ..] = input.first_chunk::<HEAD>()?;
        Some(Self {
            length: u32::from_be_bytes([0, high, middle, low]) as usize,
            kind,
            flags,
            stream,
        })
    }

    /// The start of the header block in this frame's payload.
    fn piece(self, mut payload: &[u8]) -> Option<&[u8]> {
        if self.flags & PADDED != 0 {
            let padding = usize::from(*payload.split_off_first()?);
            payload = &payload[..payload.len().checked_sub(padding)?];
        }
        payload.get(
            if self.flags & PRIORITY == 0 {
                0
            } else {
                PRIORITY_FIELDS
            }..,
        )
    }

    /// The frames that carry `block` in its place.
    fn frames(self, mut block: &[u8]) -> Vec<u8> {
        let (mut frames, mut kind, mut flags) = (Vec::new(), HEADERS, self.flags & END_STREAM);
        loop {
            let piece;
            (piece, block) = block.split_at(block.len().min(MAX_PAYLOAD));
            if block.is_empty() {
                flags |= END_HEADERS;
            }
            let [.., high, middle, low] = piece.len().to_be_bytes();
            frames.extend([high, middle, low, kind, flags]);
            frames.extend(self.stream);
            frames.extend_from_slice(piece);
            if block.is_empty() {
                return frames;
            }
            (kind, flags) = (CONTINUATION, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let length = u8::try_from(payload.len()).unwrap();
        [&[0, 0, length, kind, flags, 0, 0, 0, 1], payload].concat()
    }

    fn assert_becomes(frames: &[u8], expected: &[u8]) {
        let sent = [&[0xff; PREFACE], frames].concat();
        for size in 1..=sent.len() {
            let mut screen = Screen::new(8 << 10);
            let filter = |piece: &[u8]| screen.filter(piece).unwrap_or_else(|| piece.to_vec());
            let read: Vec<_> = sent.chunks(size).flat_map(filter).collect();
            assert_eq!(&read[PREFACE..], expected, "{size}");
        }
    }

    #[test]
    fn only_header_blocks_change_however_they_are_framed_and_read() {
        let flags = END_STREAM | PADDED | PRIORITY;
        let (whole, data) = (
            frame(HEADERS, END_HEADERS, b"\x84"),
            frame(0, 0, &[HEADERS; 20]),
        );
        let split = [
            frame(HEADERS, flags, b"\x02\0\0\0\0\x10\x04\x02\0\0"),
            frame(CONTINUATION, END_HEADERS, b"/a"),
        ];
        let empty = frame(HEADERS, END_HEADERS, b"");
        let joined = frame(HEADERS, END_STREAM | END_HEADERS, b"\0\x05:path\x02/a");
        let spelled_out = frame(HEADERS, END_HEADERS, b"\0\x05:path\x01/");
        assert_becomes(
            &[&whole[..], &data, &split.concat(), &data, &whole, &empty].concat(),
            &[&whole[..], &data, &joined, &data, &spelled_out, &empty].concat(),
        );
    }

    #[test]
    fn an_endless_or_interrupted_block_ends_the_connection() {
        for rest in [
            frame(CONTINUATION, 0, b"").repeat(MAX_FRAMES),
            frame(0, 0, b""),
        ] {
            let sent = [vec![0xff; PREFACE], frame(HEADERS, 0, b"\x82"), rest].concat();
            assert_eq!(
                Screen::new(8 << 10).filter(&sent).unwrap()[PREFACE..],
                FATAL
            );
        }
    }
}
