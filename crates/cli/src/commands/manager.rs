//! What the commands do alike with the API's things: name, list, show and delete them.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::failure::{Cause, Failure, Result};
use crate::remote::{Api, Call, Remote};
use crate::terminal::prompt::Consent;
use crate::terminal::table::{self, Column};
use crate::terminal::{counted, hint, print_json, print_text};

pub(super) struct Manager {
    pub(super) api: Api,
    pub(super) wants_json: bool,
}

#[derive(clap::Args)]
pub(super) struct Listing {
    /// Only those that this is found in, in any case
    filter: Option<String>,
    /// A column to sort by, or a field of the JSON, with dots into it
    #[arg(long, value_name = "FIELD")]
    sort: Option<String>,
    /// Reverse the order
    #[arg(long)]
    reverse: bool,
}

impl Manager {
    pub(super) fn new(remote: Remote, wants_json: bool) -> Result<Self> {
        Ok(Self { api: Api::new(remote)?, wants_json })
    }

    pub(super) fn vhost(&self) -> &str {
        self.api.remote.vhost()
    }

    /// One thing of the whole broker.
    pub(super) fn named(&self, path: &str, noun: &str, name: &str) -> Call<'_> {
        self.api.at(path).join(name).about(format!("the {noun} '{name}'"))
    }

    pub(super) fn in_vhost(&self, path: &str, noun: &str, name: &str) -> Call<'_> {
        let subject = format!("the {noun} '{name}' in the vhost '{}'", self.vhost());
        self.api.at(path).join(self.vhost()).join(name).about(subject)
    }

    pub(super) fn queue(&self, name: &str) -> Call<'_> {
        self.in_vhost("queues", "queue", name)
    }

    pub(super) fn exchange(&self, name: &str) -> Call<'_> {
        self.in_vhost("exchanges", "exchange", exchange_name(name))
    }

    /// `PATH/VHOST` if a vhost was chosen, and otherwise `PATH`, which is for all.
    pub(super) fn all(&self, path: &str) -> Call<'_> {
        match &self.api.remote.chosen_vhost {
            Some(vhost) => self.named(path, "vhost", vhost),
            None => self.api.at(path),
        }
    }

    /// The same for the lists that the API has at `vhosts/VHOST/PATH`.
    pub(super) fn all_under_vhost(&self, path: &str) -> Call<'_> {
        match self.api.remote.chosen_vhost {
            Some(_) => self.all("vhosts").join(path),
            None => self.api.at(path),
        }
    }

    /// A column `vhost` is left out if there is only the chosen one.
    pub(super) fn list(&self, call: Call<'_>, listing: &Listing, columns: &[Column]) -> Result {
        let sort = listing.sort.as_deref().map(|it| table::field_named(columns, it));
        let call = (call.query("search", listing.filter.as_ref()))
            .query("sort", sort)
            .flag("sort_reverse", listing.reverse);
        if self.wants_json {
            return print_checked_json(&call.get()?);
        }
        let mut columns = columns.to_vec();
        columns.retain(|it| it.fields != "vhost" || self.api.remote.chosen_vhost.is_none());
        let fields = Vec::from_iter(columns.iter().map(|it| it.fields)).join(",");
        let answer = call.query("columns", Some(fields)).get()?;
        print_items(&columns, &serde_json::from_str::<Vec<_>>(&answer)?)
    }

    pub(super) fn show(&self, call: &Call<'_>) -> Result {
        self.print(&call.get()?, table::print_fields).map(drop)
    }

    /// Prints an answer as it is, or has it described.
    pub(super) fn print(
        &self,
        answer: &str,
        describe: impl FnOnce(&Value) -> Result,
    ) -> Result<Value> {
        let value = serde_json::from_str(answer)?;
        if self.wants_json { print_json(answer) } else { describe(&value) }.map(|()| value)
    }

    /// For a call that deletes many, and counts them.
    pub(super) fn delete_many(&self, call: Call<'_>, done: &str, noun: &str) -> Result {
        let describe = |answer: &Value| {
            print_text(&format!("{done} {}.", counted(number(&answer["deleted"]), noun)))
        };
        self.print(&call.patient().delete()?, describe).map(drop)
    }
}

pub(super) fn delete(call: &Call<'_>, consent: &Consent) -> Result {
    consent.ask(&format!("Delete {}", call.subject))?;
    call.delete().map(drop)
}

/// For the things that a PUT would silently replace.
pub(super) fn require_absent(call: &Call<'_>) -> Result {
    match call.get() {
        Ok(_) => Err(Failure::other(format!("{} exists already", call.subject))),
        Err(Failure { cause: Cause::NotFound, .. }) => Ok(()),
        Err(failure) => Err(failure),
    }
}

pub(super) fn print_items(columns: &[Column], items: &[Box<RawValue>]) -> Result {
    if items.is_empty() {
        hint("There are none.");
        return Ok(());
    }
    table::print(columns, items)
}

/// A wrong URL may be answered with a page.
fn print_checked_json(answer: &str) -> Result {
    print_json(serde_json::from_str::<&RawValue>(answer)?.get())
}

/// The default exchange has none of its own.
pub(super) fn exchange_name(name: &str) -> &str {
    if name.is_empty() { "amq.default" } else { name }
}

pub(super) fn exchange_cell(name: &Value) -> String {
    name.as_str().map(exchange_name).unwrap_or_default().into()
}

pub(super) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
