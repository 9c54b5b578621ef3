//! Follows the frames that an HTTP/2 client sends, and holds each header block back until it is
//! whole, so that one which would end the connection can be [mended](super::mend).

use std::borrow::Cow;

use super::mend::mend;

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
/// A block of more frames is passed on as it is.
const MAX_FRAMES: usize = 8;

pub(super) struct Screen {
    /// What is left of something that is passed on as it is.
    skip: usize,
    /// The start of a frame's head, or of a header block.
    held: Vec<u8>,
}

/// What to do with this many bytes.
enum Step {
    Pass(usize),
    Replace(usize, Vec<u8>),
}

struct Head {
    length: usize,
    kind: u8,
    flags: u8,
    stream: [u8; 4],
}

impl Screen {
    pub(super) fn new() -> Self {
        Self {
            skip: PREFACE,
            held: Vec::new(),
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
            match step(&input[at..]) {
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
}

/// For input that starts with a frame. None if more of it is needed.
fn step(input: &[u8]) -> Option<Step> {
    let first = Head::read(input)?;
    let (mut pieces, mut end) = ([&input[..0]; MAX_FRAMES], 0);
    for index in 0..MAX_FRAMES {
        let head = Head::read(&input[end..])?;
        let expected = if index == 0 { HEADERS } else { CONTINUATION };
        if (head.kind, head.stream) != (expected, first.stream) || head.length > MAX_PAYLOAD {
            break;
        }
        pieces[index] = input[end + HEAD..].get(..head.length)?;
        end += HEAD + head.length;
        if head.flags & END_HEADERS != 0 {
            let mended = first
                .block(&pieces[..=index])
                .and_then(|block| mend(&block));
            let replace = |block: Vec<u8>| Step::Replace(end, first.frames(&block));
            return Some(mended.map_or(Step::Pass(end), replace));
        }
    }
    Some(Step::Pass(HEAD + first.length))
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

    /// The header block in the payloads of this frame and its continuations.
    fn block<'a>(&self, payloads: &[&'a [u8]]) -> Option<Cow<'a, [u8]>> {
        let (mut own, continued) = payloads.split_first().map(|(own, rest)| (*own, rest))?;
        if self.flags & PADDED != 0 {
            let padding = usize::from(*own.split_off_first()?);
            own = &own[..own.len().checked_sub(padding)?];
        }
        if self.flags & PRIORITY != 0 {
            own = own.get(PRIORITY_FIELDS..)?;
        }
        Some(match continued {
            [] => own.into(),
            _ => [own, &continued.concat()].concat().into(),
        })
    }

    /// The frames that carry `block` in its place.
    fn frames(&self, block: &[u8]) -> Vec<u8> {
        let (mut frames, mut pieces) = (Vec::new(), block.chunks(MAX_PAYLOAD).peekable());
        let (mut kind, mut flags) = (HEADERS, self.flags & END_STREAM);
        while let Some(piece) = pieces.next() {
            if pieces.peek().is_none() {
                flags |= END_HEADERS;
            }
            let [.., high, middle, low] = piece.len().to_be_bytes();
            frames.extend([high, middle, low, kind, flags]);
            frames.extend(self.stream);
            frames.extend_from_slice(piece);
            (kind, flags) = (CONTINUATION, 0);
        }
        frames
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
            let mut screen = Screen::new();
            let filter = |piece: &[u8]| screen.filter(piece).unwrap_or_else(|| piece.to_vec());
            let read: Vec<_> = sent.chunks(size).flat_map(filter).collect();
            assert_eq!(&read[PREFACE..], expected, "{size}");
        }
    }

    #[test]
    fn only_a_fatal_block_changes_however_it_is_framed_and_read() {
        let fatal = b"\x82\x04\x02/\xe9";
        let flags = END_STREAM | PADDED | PRIORITY;
        let split = [
            frame(HEADERS, flags, b"\x02\0\0\0\0\x10\x82\x04\0\0"),
            frame(CONTINUATION, END_HEADERS, &fatal[2..]),
        ];
        let mended = frame(HEADERS, END_STREAM | END_HEADERS, &mend(fatal).unwrap());
        let others = [
            frame(0, 0, &frame(HEADERS, END_HEADERS, fatal)),
            frame(HEADERS, 0, b"\x82"),
            frame(CONTINUATION, END_HEADERS, b"\x84"),
            frame(HEADERS, END_HEADERS | PADDED, b"\x09"),
        ];
        let (others, split) = (others.concat(), split.concat());
        assert_becomes(
            &[&others[..], &split, &split, &others].concat(),
            &[&others[..], &mended, &mended, &others].concat(),
        );
    }

    #[test]
    fn an_endless_block_is_not_held_back() {
        let more = frame(CONTINUATION, 0, b"").repeat(MAX_FRAMES);
        let endless = [frame(HEADERS, 0, b"\x82"), more].concat();
        assert_becomes(&endless, &endless);
    }
}
