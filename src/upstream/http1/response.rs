//! Reads a response from bytes that have arrived so far (RFC 9112). Each function consumes what it
//! understands, and returns `None` when it needs more.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body::Frame;
use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};
use hyper::ext::ReasonPhrase;

/// The most lines in a head or in trailers.
const MAX_FIELDS: usize = 256;

/// The server sent something that is not HTTP/1.1, or whose end is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the response is malformed: {0}")]
pub struct Malformed(pub(super) &'static str);

/// The head of a final response, or of a 101.
pub struct ResponseHead {
    /// Its status and headers, less those that only frame it.
    pub parts: Parts,
    /// How its body ends.
    pub framing: Framing,
    /// Whether the connection may carry another request.
    pub keep_alive: bool,
}

/// What comes next in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// This many bytes, never 0, and then the end.
    Length(u64),
    /// Bytes, until the server closes.
    UntilClose,
    /// The size of a chunk.
    ChunkSize,
    /// This many bytes of a chunk, and then a line break.
    Chunk(u64),
    /// Trailers, or just an empty line.
    Trailers,
    /// Nothing.
    Done,
}

/// A piece of a body.
pub enum BodyPiece {
    /// Data or trailers.
    Frame(Frame<Bytes>),
    /// Its end.
    End,
}

/// The next head, skipping interim responses. `is_head` says that the request was a HEAD.
pub fn head(input: &mut Bytes, is_head: bool) -> Result<Option<ResponseHead>, Malformed> {
    while !input.is_empty() {
        let mut lines = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        // RFC 9112, section 5.1: a proxy removes the space in `Name : value`.
        let progress = ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut parsed, input, &mut lines);
        let Status::Complete(length) = progress.or(Err(Malformed("its head does not parse")))?
        else {
            break;
        };
        let head = interpret(&parsed, input, is_head)?;
        input.advance(length);
        if !head.parts.status.is_informational()
            || head.parts.status == StatusCode::SWITCHING_PROTOCOLS
        {
            return Ok(Some(head));
        }
    }
    Ok(None)
}

fn interpret(
    parsed: &httparse::Response,
    input: &Bytes,
    is_head: bool,
) -> Result<ResponseHead, Malformed> {
    let (mut parts, ()) = Response::new(()).into_parts();
    parts.status = StatusCode::from_u16(parsed.code.unwrap_or(0))
        .or(Err(Malformed("its status is out of range")))?;
    if let Some(reason) = parsed
        .reason
        .filter(|reason| Some(*reason) != parts.status.canonical_reason())
        && let Ok(reason) = ReasonPhrase::try_from(reason.as_bytes())
    {
        parts.extensions.insert(reason);
    }
    parts.headers.reserve(parsed.headers.len());
    let (mut length, mut chunked, mut keep_alive) = (None, false, parsed.version == Some(1));
    for line in parsed.headers.iter() {
        let name = name(line)?;
        match name {
            CONNECTION if line.value.eq_ignore_ascii_case(b"keep-alive") => continue,
            CONNECTION => {
                let mut tokens = line.value.split(|&byte| byte == b',');
                keep_alive &=
                    !tokens.any(|token| token.trim_ascii().eq_ignore_ascii_case(b"close"));
            }
            TRANSFER_ENCODING
                if !chunked
                    && parsed.version == Some(1)
                    && line.value.eq_ignore_ascii_case(b"chunked") =>
            {
                chunked = true;
                continue;
            }
            TRANSFER_ENCODING => return Err(Malformed("its transfer coding is not just chunked")),
            CONTENT_LENGTH => match (number(line.value), length) {
                (Some(stated), None) => length = Some(stated),
                (Some(stated), Some(earlier)) if stated == earlier => continue,
                _ => return Err(Malformed("its length is not one number")),
            },
            _ => {}
        }
        parts.headers.append(name, value(line, input)?);
    }
    if chunked && length.is_some() {
        parts.headers.remove(CONTENT_LENGTH);
        keep_alive = false;
    }
    let framing = match (parts.status.as_u16(), length) {
        (..200 | 204, _) => {
            // A server that announces a body where there can be none may go on to send it.
            keep_alive &=
                parts.status == StatusCode::NO_CONTENT && !chunked && length.unwrap_or(0) == 0;
            Framing::Done
        }
        (status, _) if is_head || status == 304 => Framing::Done,
        _ if chunked => Framing::ChunkSize,
        (_, Some(0)) => Framing::Done,
        (_, Some(length)) => Framing::Length(length),
        (_, None) => Framing::UntilClose,
    };
    Ok(ResponseHead {
        parts,
        framing,
        keep_alive,
    })
}

fn name(line: &Header) -> Result<HeaderName, Malformed> {
    HeaderName::from_bytes(line.name.as_bytes()).or(Err(Malformed("a header's name is not valid")))
}

fn value(line: &Header, input: &Bytes) -> Result<HeaderValue, Malformed> {
    HeaderValue::from_maybe_shared(input.slice_ref(line.value))
        .or(Err(Malformed("a header's value is not valid")))
}

/// Digits only: Rust's own parser would take a sign.
fn number(text: &[u8]) -> Option<u64> {
    let digits = Some(text).filter(|text| text.first().is_some_and(u8::is_ascii_digit))?;
    str::from_utf8(digits)
        .ok()?
        .parse()
        .ok()
        .filter(|length| i64::try_from(*length).is_ok())
}

impl Framing {
    /// The next piece of the body.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<BodyPiece>, Malformed> {
        loop {
            let up_to = |left: u64| usize::try_from(left).unwrap_or(usize::MAX).min(input.len());
            let (count, after) = match *self {
                Self::Done => return Ok(Some(BodyPiece::End)),
                _ if input.is_empty() => return Ok(None),
                Self::UntilClose => (input.len(), Self::UntilClose),
                Self::Length(left) => match (up_to(left), left - up_to(left) as u64) {
                    (count, 0) => (count, Self::Done),
                    (count, left) => (count, Self::Length(left)),
                },
                Self::Chunk(left @ 1..) => (up_to(left), Self::Chunk(left - up_to(left) as u64)),
                Self::Trailers => return self.trailers(input),
                Self::Chunk(0) | Self::ChunkSize => {
                    let Some((length, after)) = self.line(input)? else {
                        return Ok(None);
                    };
                    input.advance(length);
                    *self = after;
                    continue;
                }
            };
            *self = after;
            return Ok(Some(BodyPiece::Frame(Frame::data(input.split_to(count)))));
        }
    }

    /// The line after or before a chunk: its length, and what follows it.
    fn line(self, input: &[u8]) -> Result<Option<(usize, Self)>, Malformed> {
        const BAD_SIZE: Malformed = Malformed("a chunk's size does not parse");
        match (self, input) {
            (Self::Chunk(_), b"\r") => Ok(None),
            (Self::Chunk(_), [b'\r', b'\n', ..]) => Ok(Some((2, Self::ChunkSize))),
            (Self::Chunk(_), _) => Err(Malformed("a chunk is longer than it said")),
            (_, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(input).or(Err(BAD_SIZE))? {
                    Status::Complete((length, 0)) => Ok(Some((length, Self::Trailers))),
                    Status::Complete((length, size)) => Ok(Some((length, Self::Chunk(size)))),
                    Status::Partial => Ok(None),
                }
            }
            _ => Err(BAD_SIZE),
        }
    }

    fn trailers(&mut self, input: &mut Bytes) -> Result<Option<BodyPiece>, Malformed> {
        let mut trailers = HeaderMap::new();
        let length = if input.starts_with(b"\r\n") {
            2
        } else {
            let mut lines = [EMPTY_HEADER; MAX_FIELDS];
            let progress = httparse::parse_headers(input, &mut lines);
            let Status::Complete((length, lines)) =
                progress.or(Err(Malformed("its trailers do not parse")))?
            else {
                return Ok(None);
            };
            for line in lines {
                trailers.append(name(line)?, value(line, input)?);
            }
            length
        };
        input.advance(length);
        *self = Self::Done;
        Ok(Some(if trailers.is_empty() {
            BodyPiece::End
        } else {
            BodyPiece::Frame(Frame::trailers(trailers))
        }))
    }
}
