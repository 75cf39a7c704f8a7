//! Why a command did not do all that it was asked, and the exit code that says so.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use crate::terminal::note;

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The numbers are exit codes, on which scripts rely. 2 is clap's, for wrong usage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// Whoever read the output wants no more, as `head` does.
    ReaderLeft = 0,
    Other = 1,
    Unreachable = 3,
    Denied = 4,
    NotFound = 5,
    NotRouted = 6,
    TimedOut = 7,
    Alarm = 8,
    /// A node is down, or a group has no leader.
    Degraded = 9,
}

#[derive(Debug)]
pub struct Failure {
    pub(crate) cause: Cause,
    pub(crate) text: String,
}

impl Cause {
    pub(crate) fn saying(self, text: impl Display) -> Failure {
        Failure { cause: self, text: text.to_string() }
    }
}

impl Failure {
    pub(crate) fn other(text: impl Display) -> Self {
        Cause::Other.saying(text)
    }

    pub(crate) fn unreadable(path: &Path, error: impl Display) -> Self {
        Self::other(format!("cannot read {}: {error}", path.display()))
    }

    pub(crate) fn unwritable(error: io::Error) -> Self {
        let has_left = error.kind() == io::ErrorKind::BrokenPipe;
        let cause = if has_left { Cause::ReaderLeft } else { Cause::Other };
        cause.saying(format!("cannot write the output: {error}"))
    }

    /// Says on stderr what there is to say.
    pub fn report(&self) -> ExitCode {
        if self.cause != Cause::ReaderLeft {
            note(&format!("warren: {}", self.text));
        }
        ExitCode::from(self.cause as u8)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::other(format!("the answer is not Warren's ({error}); is the URL right?"))
    }
}
