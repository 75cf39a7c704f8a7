//! Questions, which are asked only on a terminal.

use std::io::{self, IsTerminal, Write};

use super::printable;
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// `deed` is a question without its mark.
    pub(crate) fn ask(&self, deed: &str) -> Result {
        if self.yes || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Ok(());
        }
        let mut answer = String::new();
        write!(io::stderr(), "{}? [y/N] ", printable(deed)).map_err(Failure::other)?;
        io::stdin().read_line(&mut answer).map_err(Failure::other)?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::other("nothing was changed")),
        }
    }
}

/// It is read from the terminal itself, so stdin may be a pipe. `otherwise` says how else to give it.
pub(crate) fn secret(label: &str, otherwise: &str) -> Result<String> {
    let typed = io::stderr()
        .is_terminal()
        .then(|| rpassword::prompt_password(format!("{}: ", printable(label))).ok());
    typed.flatten().ok_or_else(|| Failure::other(otherwise))
}
