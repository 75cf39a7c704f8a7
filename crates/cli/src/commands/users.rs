//! `warren users`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::manager::{Listing, Manager, delete, require_absent};
use crate::examples;
use crate::failure::{Failure, Result};
use crate::remote::secret_from;
use crate::terminal::note;
use crate::terminal::prompt::{self, Consent};
use crate::terminal::table::Column;

const NEW_PASSWORD: &str = "WARREN_NEW_PASSWORD";
const COLUMNS: &[Column] =
    &[Column::text("NAME", "name"), Column::text("TAGS", "tags"), Column::text("LIMITS", "limits")];

const TAGS: [&str; 5] =
    ["management", "policymaker", "monitoring", "administrator", "impersonator"];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists users
    #[command(after_help = examples!["warren users list"])]
    List(Listing),
    /// Adds a user, who can do nothing until it has permissions
    #[command(after_help = examples![
        "warren users create ann --tag administrator",
        "warren users create fleet --new-password-file fleet.txt",
    ])]
    Create {
        /// The user
        name: String,
        /// management, policymaker, monitoring, administrator or impersonator; may be repeated
        #[arg(long = "tag", value_name = "TAG")]
        tags: Vec<String>,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Changes a user's password
    #[command(after_help = examples!["warren users set-password ann"])]
    SetPassword {
        /// The user
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Replaces a user's tags
    #[command(after_help = examples!["warren users set-tags ann monitoring policymaker"])]
    SetTags {
        /// The user
        name: String,
        /// All that it is to have, which may be none
        tags: Vec<String>,
    },
    /// Deletes a user with its permissions, and closes its connections
    #[command(after_help = examples!["warren users delete ann"])]
    Delete {
        /// The user
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct NewPassword {
    /// Holds its password, which is otherwise in WARREN_NEW_PASSWORD or asked for
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
    /// Give it none, as for a user with a certificate
    #[arg(long, conflicts_with = "new_password_file")]
    no_password: bool,
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    if let Verb::Create { tags, .. } | Verb::SetTags { tags, .. } = &verb {
        // RabbitMQ takes any tag too, for other tools to read.
        for tag in tags.iter().filter(|tag| !TAGS.contains(&tag.as_str())) {
            note(&format!(
                "Warning: the tag '{tag}' permits nothing; these do: {}.",
                TAGS.join(", ")
            ));
        }
    }
    let user = |name: &str| manager.named("users", "user", name);
    let stored = |name: &str| Ok::<Value, Failure>(serde_json::from_str(&user(name).get()?)?);
    match verb {
        Verb::List(listing) => manager.list(manager.api.at("users"), &listing, COLUMNS),
        Verb::Create { name, tags, password } => {
            require_absent(&user(&name))?;
            user(&name).put(&json!({"tags": tags, "password": password.read(&name)?}))
        }
        Verb::SetPassword { name, password } => user(&name)
            .put(&json!({"tags": stored(&name)?["tags"], "password": password.read(&name)?})),
        Verb::SetTags { name, tags } => {
            let stored = stored(&name)?;
            let (hash, algorithm) = (&stored["password_hash"], &stored["hashing_algorithm"]);
            user(&name)
                .put(&json!({"tags": tags, "password_hash": hash, "hashing_algorithm": algorithm}))
        }
        Verb::Delete { name, consent } => delete(&user(&name), &consent),
    }
}

impl NewPassword {
    fn read(&self, user: &str) -> Result<Option<String>> {
        if self.no_password {
            return Ok(None);
        }
        if let Some(password) = secret_from(self.new_password_file.as_deref(), NEW_PASSWORD)? {
            return Ok(Some(password));
        }
        let otherwise = format!(
            "a password is needed; use {NEW_PASSWORD}, --new-password-file or --no-password"
        );
        match prompt::secret(&format!("New password of {user}"), &otherwise)? {
            typed if typed.is_empty() => Err(Failure::other(otherwise)),
            typed if typed == prompt::secret("Once more", &otherwise)? => Ok(Some(typed)),
            _ => Err(Failure::other("the two passwords differ")),
        }
    }
}
