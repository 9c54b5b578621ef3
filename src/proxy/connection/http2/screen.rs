//! Follows the frames that an HTTP/2 client sends, so that h2 reads each header block only as
//! [`Fields`] passes it.

use std::borrow::Cow;

use super::fields::{Fields, Passed};

/// RFC 9113, sections 3.4, 4.1, 4.2, 6.2 and 6.10.
const PREFACE: usize = 24;
const HEAD: usize = 9;
const MAX_PAYLOAD: usize = 16 << 10;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 32;
const PRIORITY_FIELDS: usize = 5;
/// A block of more frames is a flood: up to 8 MiB, and more than any load balancer passes on.
const MAX_FRAMES: usize = 512;
/// A few bytes can become a whole head, so the rest of a read waits once this much has come of it.
const AT_ONCE: usize = 64 << 10;
/// A CONTINUATION of nothing, for which h2 ends the connection as a protocol error.
const FATAL: [u8; HEAD] = [0, 0, 0, CONTINUATION, 0, 0, 0, 0, 0];

pub(super) struct Screen {
    /// What is left of something that is passed on as it is.
    skip: usize,
    /// The start of a frame, or whole ones if it `has_more`.
    held: Vec<u8>,
    has_more: bool,
    fields: Fields,
    /// The first frame of a block that goes on, and how many it has had.
    open: Option<(FrameHead, usize)>,
    latest_stream: [u8; 4],
}

/// What to do with this many bytes.
enum ScreenStep {
    Pass(usize),
    Replace(usize, Vec<u8>),
}

#[derive(Clone, Copy)]
struct FrameHead {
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
            has_more: false,
            fields: Fields::new(limit),
            open: None,
            latest_stream: [0; 4],
        }
    }

    /// What h2 is to read before anything fresh.
    pub(super) fn more(&mut self) -> Option<Vec<u8>> {
        self.has_more.then(|| self.filter(&[]))?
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
            self.has_more = output.len() >= AT_ONCE && at < input.len();
            if self.has_more {
                break;
            }
            match self.step(&input[at..]) {
                Some(ScreenStep::Pass(length)) => self.skip = length,
                Some(ScreenStep::Replace(length, frames)) => {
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
    fn step(&mut self, input: &[u8]) -> Option<ScreenStep> {
        let head = FrameHead::read(input)?;
        let length = HEAD + head.length;
        // These say nothing, and h2 ends the connection at the hundredth of its life.
        if (head.kind, head.length, head.flags) == (DATA, 0, 0) && self.open.is_none() {
            return Some(ScreenStep::Replace(length, Vec::new()));
        }
        // It does so too over a frame that is too long.
        if (head.kind != HEADERS && self.open.is_none()) || head.length > MAX_PAYLOAD {
            return Some(ScreenStep::Pass(length));
        }
        let step = self.block_step(head, input.get(HEAD..length)?);
        Some(step.unwrap_or_else(|| ScreenStep::Replace(length, FATAL.to_vec())))
    }

    /// For a frame that starts a block or comes within one. None if it breaks the protocol.
    fn block_step(&mut self, head: FrameHead, payload: &[u8]) -> Option<ScreenStep> {
        let length = HEAD + head.length;
        let (first, frames, piece) = match self.open.take() {
            None => (head, 1, head.piece(payload)?),
            Some((first, frames)) => {
                let follows = (head.kind, head.stream) == (CONTINUATION, first.stream);
                (follows && frames < MAX_FRAMES).then_some((first, frames + 1, payload))?
            }
        };
        if head.depends_on_itself(payload) {
            // h2 would not decode this block, and its table would fall behind unnoticed.
            self.fields.continues(&[])?;
        }
        if head.flags & END_HEADERS == 0 {
            self.fields.continues(piece)?;
            self.open = Some((first, frames));
            return Some(ScreenStep::Replace(length, Vec::new()));
        }
        let is_head = first.stream > self.latest_stream;
        self.latest_stream = self.latest_stream.max(first.stream);
        Some(match self.fields.ends(piece, is_head)? {
            Passed::AsSent => ScreenStep::Pass(length),
            Passed::Instead(block) => ScreenStep::Replace(length, first.frames(&block)),
        })
    }
}

impl FrameHead {
    fn read(input: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, stream @ ..] = input.first_chunk::<HEAD>()?;
        Some(Self {
            length: u32::from_be_bytes([0, high, middle, low]) as usize,
            kind,
            flags,
            stream: stream_id(stream),
        })
    }

    fn depends_on_itself(self, payload: &[u8]) -> bool {
        let fields = payload.get(usize::from(self.flags & PADDED != 0)..);
        let parent = fields.and_then(<[u8]>::first_chunk).copied().map(stream_id);
        self.flags & PRIORITY != 0 && parent == Some(self.stream)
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

/// Without the flag that shares its bytes.
fn stream_id([high, rest @ ..]: [u8; 4]) -> [u8; 4] {
    [high & 0x7f, rest[0], rest[1], rest[2]]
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
    fn what_h2_would_take_badly_is_left_out() {
        let own_parent = frame(HEADERS, END_HEADERS | PRIORITY, b"\x80\0\0\x01\x10\x84");
        let (empty, last) = (frame(DATA, 0, b""), frame(DATA, END_STREAM, b""));
        let plain = frame(HEADERS, END_HEADERS, b"\0\x05:path\x01/");
        assert_becomes(
            &[&own_parent[..], &empty, &last].concat(),
            &[plain, last].concat(),
        );
    }

    #[test]
    fn heads_that_grow_are_handed_over_a_few_at_a_time() {
        let entry = [&b"\x60\x64"[..], &[b'x'; 100]].concat();
        let first = [
            frame(HEADERS, 0, &entry),
            frame(CONTINUATION, END_HEADERS, b""),
        ];
        let small = frame(HEADERS, END_HEADERS, &[0xbe; 20]);
        let mut screen = Screen::new(8 << 10);
        screen.filter(&[vec![0; PREFACE], first.concat()].concat());
        let one = screen.filter(&small).unwrap();
        let pieces = std::iter::successors(screen.filter(&small.repeat(500)), |_| screen.more());
        let pieces: Vec<_> = pieces.collect();
        assert!(pieces.iter().all(|piece| piece.len() < AT_ONCE + one.len()));
        assert_eq!(pieces.concat(), one.repeat(500));
    }

    #[test]
    fn damaged_frames_give_the_same_however_they_are_read() {
        let mut random = fastrand::Rng::with_seed(1);
        let good = [
            frame(HEADERS, PADDED, b"\x01\x82\x44\x02/a\x40\x01a\0"),
            frame(CONTINUATION, END_HEADERS, b"\x81\x1f\xbe"),
            frame(HEADERS, END_HEADERS | PRIORITY, b"\0\0\0\0\x10\x3f\x20\xbe"),
        ];
        for _ in 0..500 {
            let mut frames = good.concat();
            let at = random.usize(..frames.len());
            frames[at] = random.u8(..);
            let sent = [&[0; PREFACE], &frames[..]].concat();
            let whole = Screen::new(8 << 10).filter(&sent).unwrap_or(sent);
            assert_becomes(&frames, &whole[PREFACE..]);
        }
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
