use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::Name;
use crate::name::random_bytes;

pub const GUEST: &str = "guest";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub password: PasswordHash,
    /// May log in only from this machine.
    pub local_only: bool,
}

impl User {
    /// The built-in user. Everybody knows its password, so it is of no use from elsewhere.
    pub fn guest() -> Self {
        Self { name: GUEST.into(), password: PasswordHash::of(GUEST.as_bytes()), local_only: true }
    }
}

/// SHA-256 of a four-byte salt and the password, which is the form that RabbitMQ exports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PasswordHash {
    salt: [u8; 4],
    digest: [u8; 32],
}

impl PasswordHash {
    pub fn of(password: &[u8]) -> Self {
        let salt = random_bytes();
        Self { salt, digest: digest(salt, password) }
    }

    pub(crate) fn matches(&self, password: &[u8]) -> bool {
        self.digest.ct_eq(&digest(self.salt, password)).into()
    }
}

fn digest(salt: [u8; 4], password: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(password).finalize().into()
}
