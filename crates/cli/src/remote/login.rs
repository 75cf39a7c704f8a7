//! Who is calling. No flag takes a secret, since the machine's other users can read it.

use std::fs;
use std::path::{Path, PathBuf};

use warren_core::{GUEST, decode_file};

use super::{PASSWORD, TOKEN, USER, or_variable};
use crate::failure::{Failure, Result};
use crate::terminal::prompt;

#[derive(clap::Args)]
pub(super) struct LoginFlags {
    /// Whom to log in as [env: WARREN_USER] [default: guest, with the password guest]
    #[arg(long, global = true)]
    user: Option<String>,
    /// Holds the password, which is otherwise in WARREN_PASSWORD or asked for
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Holds a token to log in with, which may also be in WARREN_TOKEN
    #[arg(long, global = true, value_name = "FILE", conflicts_with_all = ["user", "password_file"])]
    token_file: Option<PathBuf>,
    /// Ask for a token to log in with
    #[arg(long, global = true, conflicts_with_all = ["user", "password_file", "token_file"])]
    ask_token: bool,
}

pub(super) enum Login {
    Password { user: String, password: String },
    Token(String),
}

impl Login {
    /// A flag goes before any variable, and among variables a token goes before a user.
    pub(super) fn new(flags: LoginFlags) -> Result<Self> {
        let LoginFlags { user, password_file, token_file, ask_token } = flags;
        if ask_token {
            let otherwise = format!("there is no terminal to ask on; use {TOKEN} or --token-file");
            return prompt::secret("Token", &otherwise).map(Self::Token);
        }
        if user.is_none()
            && password_file.is_none()
            && let Some(token) = secret_from(token_file.as_deref(), TOKEN)?
        {
            return Ok(Self::Token(token));
        }
        let user = or_variable(user, USER)?;
        let password = match (secret_from(password_file.as_deref(), PASSWORD)?, &user) {
            (Some(password), _) => password,
            (None, None) => GUEST.into(),
            (None, Some(user)) => prompt::secret(
                &format!("Password of {user}"),
                &format!("the password of {user} is needed; use {PASSWORD} or --password-file"),
            )?,
        };
        Ok(Self::Password { user: user.unwrap_or(GUEST.into()), password })
    }
}

/// From a file, without what editors add at either end, or else from a variable.
pub(crate) fn secret_from(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let Some(path) = file else { return or_variable(None, variable) };
    let bytes = fs::read(path).map_err(|error| Failure::unreadable(path, error))?;
    let text = decode_file(&bytes).map_err(|error| Failure::unreadable(path, error))?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(Failure::other(format!("{} is empty", path.display()))),
        secret => Ok(Some(secret.into())),
    }
}
