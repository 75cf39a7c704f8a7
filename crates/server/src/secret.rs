//! The file with the secret that a cluster's nodes share.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use warren_core::decode_file;

/// Whoever answers at a peer's address gets a proof to try guesses against.
const BYTES_MIN: usize = 16;
const FILE_BYTES_MAX: u64 = 4096;
const ADVICE: &str = "make one with: openssl rand -hex 32";

#[derive(Debug, thiserror::Error)]
#[error("cannot use the cluster's secret in {}: {cause}", file.display())]
pub(crate) struct SecretError {
    file: PathBuf,
    cause: String,
}

/// Without what an editor or `echo` puts around it.
pub(crate) fn read_secret(file: &Path) -> Result<Vec<u8>, SecretError> {
    read(file).map_err(|cause| SecretError { file: file.into(), cause: cause.to_string() })
}

fn read(file: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut bytes = vec![];
    if File::open(file)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES_MAX {
        return Err(format!("it is longer than {FILE_BYTES_MAX} bytes").into());
    }
    let text = decode_file(&bytes).map_err(|cause| format!("{cause}; {ADVICE}"))?;
    // It may have several lines.
    let secret = text.trim_ascii().replace('\r', "");
    if secret.is_empty() {
        return Err(format!("it is empty; {ADVICE}").into());
    }
    if secret.len() < BYTES_MIN {
        tracing::warn!("the cluster's secret is short enough to guess; {ADVICE}");
    }
    Ok(secret.into())
}
