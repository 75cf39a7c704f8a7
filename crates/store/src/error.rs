use std::io;

use crate::format::FORMAT;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Files are named as they are within the data folder.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another process is using it")]
    Locked,
    #[error("it has format {0}, and this version of Warren reads formats up to {FORMAT}")]
    Newer(u32),
    #[error("it belongs to a node of a cluster, which needs its cluster settings")]
    OfCluster,
    #[error("it holds no data of Warren's")]
    Empty,
    #[error(transparent)]
    Damage(#[from] Damage),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Damage {
    #[error("{file} is damaged at offset {offset}")]
    At { file: String, offset: u64 },
    #[error("{file} is damaged: {cause}")]
    Within { file: String, cause: String },
    #[error("{0} is missing")]
    Missing(String),
}

impl Damage {
    pub(crate) fn at(file: impl ToString, offset: u64) -> Self {
        Self::At { file: file.to_string(), offset }
    }
}

impl Error {
    /// Whether trying again may work, and is safe.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Io(it) if is_full(it) || it.kind() == io::ErrorKind::ResourceBusy)
    }
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
