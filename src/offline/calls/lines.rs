//! Numbered lines of bounded length, whichever of the three line ends a file uses.

use std::io::{self, BufRead};

/// The longest row, in bytes.
pub(super) const MAX_LINE: usize = 64 * 1024;

pub(super) struct Lines<R> {
    input: R,
    /// The current line, without its end, and cut just above `MAX_LINE`.
    pub(super) text: Vec<u8>,
    pub(super) number: u64,
    after_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            text: Vec::new(),
            number: 0,
            after_return: false,
        }
    }

    /// Moves to the next line, if there is one.
    pub(super) fn advance(&mut self) -> io::Result<bool> {
        self.text.clear();
        if self.after_return && self.input.fill_buf()?.first() == Some(&b'\n') {
            self.input.consume(1);
        }
        self.number += 1;
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Ok(!self.text.is_empty());
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let length = end.unwrap_or(buffer.len());
            let room = MAX_LINE + 1 - self.text.len();
            self.text.extend_from_slice(&buffer[..length.min(room)]);
            self.after_return = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
