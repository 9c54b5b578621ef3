//! Encryption at rest. Deferred requests hold credentials, so only their route, size and times are
//! stored in the clear.

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use http::{HeaderName, HeaderValue};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{hkdf, hmac};
use serde::{Deserialize, Serialize};

use super::ops::{DeferredRecord, DeliveryStage};
use super::{Id, Parcel};
use crate::state::folder::random;

/// The variable that holds the key.
pub(super) const KEY_VARIABLE: &str = "CORELANE_DEFERRED_KEY";
/// The key is not stretched, so it cannot be a password.
const MIN_KEY: usize = 32;
/// What a request counts for beyond its sealed bytes: its record, and its place in the indexes.
const OVERHEAD: u64 = 512;
/// The most bytes of a path that a list shows.
const MAX_LABEL: usize = 200;

/// The queue's key. It has no `Debug`.
#[derive(Clone)]
pub(in crate::state) struct SealingKey {
    root: hkdf::Prk,
    /// Tells keys apart, and reveals nothing about them.
    pub(super) fingerprint: String,
}

/// Everything of a request but its body.
#[derive(Serialize, Deserialize)]
struct StoredHead {
    method: String,
    /// In base64, as are the headers' values, which need not be UTF-8.
    target: String,
    headers: Vec<(String, String)>,
    accepted_in: Option<String>,
}

impl SealingKey {
    /// `source` names the place that the secret came from, for errors.
    pub(super) fn new(secret: &str, source: &str) -> anyhow::Result<Self> {
        ensure!(
            secret.len() >= MIN_KEY,
            "{source} must have at least {MIN_KEY} characters; `openssl rand -hex 32` makes a key"
        );
        let signer = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let salt = hkdf::Salt::new(hkdf::HKDF_SHA256, b"corelane deferred");
        Ok(Self {
            root: salt.extract(secret.as_bytes()),
            fingerprint: hex::encode(hmac::sign(&signer, b"corelane fingerprint")),
        })
    }

    /// A new request as a store holds it.
    pub(super) fn pack(
        &self,
        id: Id,
        parcel: &Parcel,
    ) -> anyhow::Result<(DeferredRecord, Vec<u8>)> {
        let sealed = self.seal(id, parcel)?;
        let record = DeferredRecord {
            id,
            route: parcel.route.clone(),
            since: id.time().as_millisecond(),
            size: sealed.len() as u64 + OVERHEAD,
            label: self.seal_label(id, parcel)?,
            stage: DeliveryStage::Waiting,
            attempts: 0,
            note: String::new(),
            maybe_processed: false,
        };
        Ok((record, sealed))
    }

    /// The request, encrypted: a 32-bit length, the [`StoredHead`] as JSON, and the body.
    fn seal(&self, id: Id, parcel: &Parcel) -> anyhow::Result<Vec<u8>> {
        let headers = parcel.headers.iter();
        let head = serde_json::to_vec(&StoredHead {
            method: parcel.method.to_string(),
            target: BASE64_STANDARD.encode(parcel.target.as_str()),
            headers: (headers.map(|(name, it)| (name.to_string(), BASE64_STANDARD.encode(it))))
                .collect(),
            accepted_in: parcel.accepted_in.clone(),
        })?;
        let length = u32::try_from(head.len())?.to_be_bytes();
        let plain = [&length[..], &head, &parcel.body].concat();
        self.encrypt("request", id, &parcel.route, plain)
    }

    pub(super) fn unseal(
        &self,
        record: &DeferredRecord,
        sealed: Vec<u8>,
    ) -> anyhow::Result<Parcel> {
        let mut body = self.decrypt("request", record.id, &record.route, sealed)?;
        let length = usize::try_from(body.try_get_u32()?)?;
        let head: StoredHead =
            serde_json::from_slice(body.get(..length).context("it is cut short")?)?;
        let header = |(name, value): (String, String)| {
            let value = HeaderValue::try_from(BASE64_STANDARD.decode(value)?)?;
            anyhow::Ok((HeaderName::try_from(name)?, value))
        };
        Ok(Parcel {
            route: record.route.clone(),
            method: head.method.parse()?,
            target: BASE64_STANDARD.decode(head.target)?.try_into()?,
            headers: head
                .headers
                .into_iter()
                .map(header)
                .collect::<Result<_, _>>()?,
            body: body.slice(length..),
            accepted_in: head.accepted_in,
        })
    }

    /// The method and path, encrypted on their own so that a list need not read any bodies.
    fn seal_label(&self, id: Id, parcel: &Parcel) -> anyhow::Result<String> {
        let mut label = format!("{} {}", parcel.method, parcel.target.path());
        label.truncate(label.floor_char_boundary(MAX_LABEL));
        let sealed = self.encrypt("label", id, &parcel.route, label.into_bytes())?;
        Ok(BASE64_STANDARD.encode(sealed))
    }

    pub(super) fn unseal_label(&self, record: &DeferredRecord) -> anyhow::Result<String> {
        let sealed = BASE64_STANDARD.decode(&record.label)?;
        let label = self.decrypt("label", record.id, &record.route, sealed)?;
        Ok(String::from_utf8(label.into())?)
    }

    /// Each part of each request has its own key, so none can be passed off as another's, or be
    /// moved to another route.
    fn cipher(&self, part: &str, id: Id, route: &str) -> anyhow::Result<LessSafeKey> {
        let info = [part.as_bytes(), &id.0.to_be_bytes(), route.as_bytes()];
        let material = self.root.expand(&info, &CHACHA20_POLY1305);
        let material = material.map_err(|_| anyhow!("cannot derive a key"))?;
        Ok(LessSafeKey::new(UnboundKey::from(material)))
    }

    /// The ciphertext, its tag and its nonce.
    fn encrypt(
        &self,
        part: &str,
        id: Id,
        route: &str,
        mut text: Vec<u8>,
    ) -> anyhow::Result<Vec<u8>> {
        let nonce = random::<NONCE_LEN>()?;
        text.reserve_exact(CHACHA20_POLY1305.tag_len() + NONCE_LEN);
        self.cipher(part, id, route)?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text)
            .map_err(|_| anyhow!("it is too large to encrypt"))?;
        text.extend(nonce);
        Ok(text)
    }

    fn decrypt(&self, part: &str, id: Id, route: &str, mut text: Vec<u8>) -> anyhow::Result<Bytes> {
        let (sealed, nonce) = text.split_last_chunk_mut().context("it is cut short")?;
        let length = (self.cipher(part, id, route)?)
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed)
            .map_err(|_| anyhow!("it does not decrypt"))?
            .len();
        text.truncate(length);
        Ok(text.into())
    }
}
