//! Addresses at which any protocol can answer a request from any other.
//!
//! An address is a token that holds where the reply goes and who asked, signed for one vhost. So it
//! needs no state, outlives a restart, and cannot be made up or changed.

use std::collections::VecDeque;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use foldhash::HashMap;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::name::random_bytes;
use crate::{Name, Properties};

/// A token after this is the name of a queue, as far as a publisher can tell.
pub(crate) const QUEUE_PREFIX: &str = "amq.reply-to.";
/// After this it is a topic.
pub(crate) const TOPIC_PREFIX: &str = "$reply-to/";

const SIGNATURE_BYTES: usize = 16;
/// What fits in AMQP's `reply_to`.
const TOKEN_BYTES_MAX: usize = 255 - QUEUE_PREFIX.len();
/// For the contents of longer tokens. Past this the oldest are forgotten.
const REMEMBERED_BYTES_MAX: usize = 16 << 20;

type Signature = [u8; SIGNATURE_BYTES];

/// Where a publisher wants its reply. Tokens hold it by the position of its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplyTo {
    /// A topic, or else a key for the default exchange.
    pub(crate) is_topic: bool,
    pub(super) name: Name,
    pub(super) correlation: Option<Vec<u8>>,
}

impl ReplyTo {
    pub fn queue(name: impl Into<Name>) -> Self {
        Self { is_topic: false, name: name.into(), correlation: None }
    }

    pub fn topic(name: impl Into<Name>) -> Self {
        Self { is_topic: true, ..Self::queue(name) }
    }

    /// Whether its token, for this user, may be too long to hold it.
    pub(crate) fn may_be_remembered(&self, user: &str) -> bool {
        let bytes = self.name.len() + self.correlation.as_ref().map_or(0, Vec::len) + user.len();
        self.is_topic && 2 * bytes > TOKEN_BYTES_MAX
    }

    /// Has the address remember a correlation id that not every responder can send back.
    pub fn with_correlation(self, id: Option<&[u8]>) -> Self {
        let correlation = id.filter(|id| !Properties::is_plain_correlation(id)).map(Vec::from);
        Self { correlation, ..self }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    /// The stored user whose rights a reply must keep within, or empty if none need be asked.
    pub(super) requester: Name,
    pub(super) reply_to: ReplyTo,
}

/// What a token that is only a signature stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Memento {
    signature: Signature,
    contents: Vec<u8>,
}

/// What a broker signs with. It is stored, since requests outlive a restart.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Secret([u8; 32]);

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Secret")
    }
}

pub(crate) struct Notary {
    pub(crate) secret: RwLock<Secret>,
    remembered: Mutex<Remembered>,
}

/// The contents of the tokens that are only a signature.
#[derive(Default)]
struct Remembered {
    /// Each with whether the other nodes of a cluster have been told.
    contents: HashMap<Signature, (Vec<u8>, bool)>,
    /// The oldest first.
    order: VecDeque<Signature>,
    bytes: usize,
}

impl Default for Notary {
    fn default() -> Self {
        Self { secret: RwLock::new(Secret(random_bytes())), remembered: Mutex::default() }
    }
}

impl Notary {
    /// Tells this broker from others, and gives nothing away. No vhost has an empty name.
    pub(crate) fn fingerprint(&self) -> u64 {
        let digest = self.mac("", &[]).finalize().into_bytes();
        digest.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }

    pub(super) fn sign(&self, vhost: &str, contents: &Contents) -> Name {
        let bytes = postcard::to_stdvec(contents).expect("a vector takes any value");
        let mut signature = Signature::default();
        signature
            .copy_from_slice(&self.mac(vhost, &bytes).finalize().into_bytes()[..SIGNATURE_BYTES]);
        let token = BASE64_URL_SAFE_NO_PAD.encode([&signature[..], &bytes].concat());
        // A queue's token is only ever written as a topic, which may be long.
        if token.len() <= TOKEN_BYTES_MAX || !contents.reply_to.is_topic {
            return token.into();
        }
        self.remembered.lock().add(signature, bytes, false);
        BASE64_URL_SAFE_NO_PAD.encode(signature).into()
    }

    /// `None` unless this broker signed the token for this vhost.
    pub(super) fn verify(&self, vhost: &str, token: &str) -> Option<Contents> {
        let token = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (signature, bytes): (&Signature, _) = token.split_first_chunk()?;
        let bytes = match bytes {
            [] => &self.remembered.lock().contents.get(signature)?.0.clone(),
            bytes => bytes,
        };
        self.mac(vhost, bytes).verify_truncated_left(signature).ok()?;
        postcard::from_bytes(bytes).ok()
    }

    /// What the other nodes must remember for a token, the first time that this is asked.
    pub(crate) fn news_of(&self, token: &str) -> Option<Memento> {
        let signature = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?.try_into().ok()?;
        let mut remembered = self.remembered.lock();
        let (bytes, is_told) = remembered.contents.get_mut(&signature)?;
        (!std::mem::replace(is_told, true)).then(|| Memento { signature, contents: bytes.clone() })
    }

    pub(crate) fn remember(&self, Memento { signature, contents }: Memento) {
        self.remembered.lock().add(signature, contents, true);
    }

    fn mac(&self, vhost: &str, bytes: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.secret.read().0).expect("HMAC takes any key");
        mac.chain_update((vhost.len() as u64).to_le_bytes()).chain_update(vhost).chain_update(bytes)
    }
}

impl Remembered {
    fn add(&mut self, signature: Signature, bytes: Vec<u8>, is_told: bool) {
        if self.contents.contains_key(&signature) {
            return;
        }
        self.bytes += bytes.len();
        self.contents.insert(signature, (bytes, is_told));
        self.order.push_back(signature);
        while let Some(oldest) = self.order.pop_front_if(|_| self.bytes > REMEMBERED_BYTES_MAX) {
            self.bytes -= self.contents.remove(&oldest).map_or(0, |(bytes, _)| bytes.len());
        }
    }
}
