//! The commands that talk to a running broker: `pub` and `sub` in the JSON protocol, and all others
//! through the management API.
//!
//! clap takes the doc comment of a struct of flags for its command's, so those have plain comments.

mod commands;
mod failure;
mod remote;
mod terminal;

pub use clap_complete::Shell;

pub use crate::commands::{Command, print_completions};
pub use crate::failure::Failure;
pub use crate::remote::{USUAL_URL, VARIABLES};

/// The end of a command's help.
#[macro_export]
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  ", $line),+) };
}
