//! The form in which history is stored, and replicas show each other their status.

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that one packed value unpacks to.
const MAX_UNPACKED: usize = 64 << 20;
/// The quickest. Repeated keys and names are most of what there is to gain.
const COMPRESSION: u8 = 1;

/// A value as compressed JSON.
#[derive(Clone, Debug, Default)]
pub struct Packed(pub(super) Vec<u8>);

impl Packed {
    /// Packs a value. It takes time in proportion to its size.
    pub fn of(value: &impl Serialize) -> Self {
        Self(compress_to_vec(
            &serde_json::to_vec(value).unwrap_or_default(),
            COMPRESSION,
        ))
    }

    /// The value, unless another version wrote it in another shape.
    pub fn unpack<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&decompress_to_vec_with_limit(&self.0, MAX_UNPACKED).ok()?).ok()
    }
}
