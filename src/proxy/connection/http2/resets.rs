//! Counts the streams that h2 resets over a client's mistakes, such as a malformed URL. Those never
//! reach the gateway as requests, and h2 tells of them only by closing the connection at its limit,
//! so they are counted in what it writes.

use h2::Reason;

/// RFC 9113, sections 4.1 and 6.4.
const HEAD: usize = 9;
const RST_STREAM: u8 = 3;
const ERROR_CODE: usize = 4;

/// Follows the frames that a server writes.
#[derive(Default)]
pub(super) struct Resets {
    /// The head of the current frame so far, and a reset's error code.
    start: [u8; HEAD + ERROR_CODE],
    filled: usize,
    /// What is left of a payload that is of no interest.
    skip: usize,
    count: usize,
}

impl Resets {
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn scan(&mut self, mut written: &[u8]) {
        loop {
            let skipped = self.skip.min(written.len());
            self.skip -= skipped;
            let Some((&byte, rest)) = written[skipped..].split_first() else {
                return;
            };
            (self.start[self.filled], written) = (byte, rest);
            self.filled += 1;
            let [high, middle, low, kind, .., code_0, code_1, code_2, code_3] = self.start;
            if self.filled == HEAD && kind != RST_STREAM {
                self.skip = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.filled = 0;
            } else if self.filled == self.start.len() {
                let reason = u32::from_be_bytes([code_0, code_1, code_2, code_3]).into();
                let ours = [Reason::NO_ERROR, Reason::CANCEL, Reason::INTERNAL_ERROR];
                self.count += usize::from(!ours.contains(&reason));
                self.filled = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_resets_over_mistakes_count_however_the_frames_are_split() {
        let reset = |code| [0, 0, 4, RST_STREAM, 0, 0, 0, 0, 1, 0, 0, 0, code];
        let data = [&[0, 0, 13, 0, 0, 0, 0, 0, 1][..], &reset(1)].concat();
        let empty = [0, 0, 0, 4, 1, 0, 0, 0, 0];
        let written = [&data[..], &reset(1), &empty, &reset(8), &reset(5)].concat();
        for step in 1..=written.len() {
            let mut resets = Resets::default();
            written.chunks(step).for_each(|piece| resets.scan(piece));
            assert_eq!(resets.count(), 2, "{step}");
        }
    }
}
