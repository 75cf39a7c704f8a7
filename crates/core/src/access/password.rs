//! Passwords as they are stored.

use std::fmt;

use argon2::{Algorithm, Argon2, Params, Version};
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::Error;
use crate::name::random_bytes;

/// OWASP's advice: 19 MiB, two passes, one lane. Stored hashes do not repeat these, so other
/// figures need another kind of [`Hashing`].
const ARGON2ID: Params = match Params::new(19 << 10, 2, 1, None) {
    Ok(params) => params,
    Err(_) => panic!("they are in range"),
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    Argon2id,
    /// This and the next two are RabbitMQ's: one round over a four-byte salt and the password.
    Sha256,
    Sha512,
    Md5,
}

impl Hashing {
    /// The lengths of the salt and of the digest.
    fn lengths(self) -> (usize, usize) {
        match self {
            Self::Argon2id => (16, 32),
            Self::Sha256 => (4, 32),
            Self::Sha512 => (4, 64),
            Self::Md5 => (4, 16),
        }
    }

    fn digest(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        fn once<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
            D::new().chain_update(salt).chain_update(password).finalize().to_vec()
        }
        match self {
            Self::Sha256 => once::<Sha256>(salt, password),
            Self::Sha512 => once::<Sha512>(salt, password),
            Self::Md5 => once::<Md5>(salt, password),
            Self::Argon2id => {
                let mut digest = vec![0; self.lengths().1];
                Argon2::new(Algorithm::Argon2id, Version::V0x13, ARGON2ID)
                    .hash_password_into(password, salt, &mut digest)
                    .expect("the salt and the digest have fit lengths");
                digest
            }
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PasswordHash {
    hashing: Hashing,
    /// The salt and then the digest, or nothing.
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl PasswordHash {
    /// With [`Hashing::Argon2id`] this is too slow for a thread that serves clients.
    pub fn of(password: &[u8], hashing: Hashing) -> Self {
        let salt = &random_bytes::<16>()[..hashing.lengths().0];
        Self { hashing, bytes: [salt, &hashing.digest(salt, password)].concat() }
    }

    /// For a user who can log in only with a certificate.
    pub fn none() -> Self {
        Self { hashing: Hashing::Sha256, bytes: vec![] }
    }

    /// The reverse of [`Self::parts`].
    pub fn from_parts(hashing: Hashing, bytes: Vec<u8>) -> Result<Self, Error> {
        let ((salt, digest), count) = (hashing.lengths(), bytes.len());
        if count != 0 && count != salt + digest {
            let expected = salt + digest;
            let problem = format!("a {hashing:?} password hash has {expected} bytes, not {count}");
            return Err(Error::InvalidDefinition(problem.into()));
        }
        Ok(Self { hashing, bytes })
    }

    /// The bytes are the salt and then the digest, as RabbitMQ exports them.
    pub fn parts(&self) -> (Hashing, &[u8]) {
        (self.hashing, &self.bytes)
    }

    /// As on RabbitMQ, an empty password is never right.
    pub(crate) fn matches(&self, password: &[u8]) -> bool {
        let parts = self.bytes.split_at_checked(self.hashing.lengths().0);
        parts
            .filter(|_| !password.is_empty())
            .is_some_and(|(salt, digest)| digest.ct_eq(&self.hashing.digest(salt, password)).into())
    }

    pub(super) fn is_slow(&self) -> bool {
        self.hashing == Hashing::Argon2id
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PasswordHash").field(&self.hashing).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_is_salted_and_matches_only_its_password() {
        for hashing in [Hashing::Argon2id, Hashing::Sha256, Hashing::Sha512, Hashing::Md5] {
            let hash = PasswordHash::of(b"right", hashing);
            let hash = PasswordHash::from_parts(hashing, hash.parts().1.to_vec()).unwrap();
            assert!(hash.matches(b"right") && !hash.matches(b"wrong"), "{hashing:?}");
            assert_ne!(hash, PasswordHash::of(b"right", hashing));
        }
    }

    #[test]
    fn nothing_matches_without_a_password() {
        assert!(!PasswordHash::none().matches(b"") && !PasswordHash::none().matches(b"x"));
        assert!(!PasswordHash::of(b"", Hashing::Sha256).matches(b""));
    }
}
