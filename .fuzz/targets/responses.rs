//! An upstream's bytes read the same however the network splits them.

#![no_main]

use bytes::Bytes;
use corelane::upstream::http1::response::{self, BodyPiece, Malformed};

/// What was understood, as text, with `wire` arriving `step` bytes at a time. None if it ends early.
fn read(wire: &[u8], is_head: bool, step: usize) -> Result<Option<String>, Malformed> {
    let (mut pieces, mut input) = (wire.chunks(step), Bytes::new());
    let mut more = |input: &mut Bytes| {
        pieces
            .next()
            .map(|piece| *input = [input, piece].concat().into())
            .is_some()
    };
    let mut head = loop {
        match response::head(&mut input, is_head)? {
            Some(head) => break head,
            None if more(&mut input) => {}
            None => return Ok(None),
        }
    };
    let (mut body, mut trailers) = (Vec::new(), None);
    loop {
        match head.framing.next(&mut input)? {
            Some(BodyPiece::Frame(frame)) => match frame.into_data() {
                Ok(data) => body.extend(data),
                Err(frame) => trailers = frame.into_trailers().ok(),
            },
            None if more(&mut input) => {}
            Some(BodyPiece::End) | None => break,
        }
    }
    while more(&mut input) {}
    let understood = (
        head.parts,
        head.keep_alive,
        head.framing,
        body,
        trailers,
        input,
    );
    Ok(Some(format!("{understood:?}")))
}

libfuzzer_sys::fuzz_target!(|wire: &[u8]| {
    for (is_head, step) in [(false, 1), (false, 7), (true, 3)] {
        assert_eq!(read(wire, is_head, step), read(wire, is_head, usize::MAX));
    }
});
