//! PEM files, in the shapes that editors, shells and templates leave them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Several times a system's whole bundle of authorities.
const FILE_BYTES_MAX: u64 = 4 * 1024 * 1024;

/// What is wrong with a file of certificates or keys. It never quotes the file.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}", path.display())]
pub struct PemError {
    path: PathBuf,
    cause: String,
}

pub struct PemFile {
    path: PathBuf,
    text: String,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self, PemError> {
        let mut bytes = vec![];
        let read = File::open(path).and_then(|it| it.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
        let file = Self { path: path.into(), text: tidy(&bytes) };
        match read {
            Err(cause) => Err(file.error(cause)),
            Ok(count) if count as u64 == FILE_BYTES_MAX => Err(file.error("it is too large")),
            Ok(_) if !file.text.contains("-----BEGIN") => {
                Err(file.error("it is not PEM, which has a line that starts with -----BEGIN"))
            }
            Ok(_) => Ok(file),
        }
    }

    /// Without byte-order marks or indentation.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, PemError> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(self.error("it has no certificate")),
            Ok(found) => Ok(found),
            Err(_) => Err(self.unreadable()),
        }
    }

    pub(super) fn private_key(&self) -> Result<PrivateKeyDer<'static>, PemError> {
        PrivateKeyDer::from_pem_slice(self.text.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound if !self.is_encrypted() => {
                self.error("it has no private key in PKCS#8, PKCS#1 or SEC1 form")
            }
            _ => self.unreadable(),
        })
    }

    pub fn error(&self, cause: impl ToString) -> PemError {
        PemError { path: self.path.clone(), cause: cause.to_string() }
    }

    fn is_encrypted(&self) -> bool {
        ["BEGIN ENCRYPTED PRIVATE KEY", "Proc-Type: 4,ENCRYPTED"]
            .iter()
            .any(|mark| self.text.contains(mark))
    }

    /// The parser's own errors can quote a line, which may be a key's.
    fn unreadable(&self) -> PemError {
        self.error(match self.is_encrypted() {
            true => "its key is encrypted; decrypt it with: openssl pkey -in FILE -out NEW_FILE",
            false => "a PEM section is damaged or cut short",
        })
    }
}

/// Files that were joined with `cat` have byte-order marks inside, or two markers on one line.
fn tidy(bytes: &[u8]) -> String {
    // Lossy, since what lies between the sections may be in any encoding.
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let text = text.replace('\u{feff}', "").replace("-----BEGIN", "\n-----BEGIN");
    text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}
