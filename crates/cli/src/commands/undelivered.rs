//! `warren undelivered`.

use super::manager::{Listing, Manager, exchange_cell};
use super::messages::KEY;
use crate::examples;
use crate::failure::Result;
use crate::terminal::table::Column;

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::time("LAST", "last_at"),
    Column::count("COUNT", "count"),
    Column::text("KIND", "kind"),
    Column::made("EXCHANGE", "exchange", |it| exchange_cell(&it["exchange"])),
    KEY,
    Column::text("QUEUE", "queue"),
    Column::text("REASON", "reason"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists them, the newest first; the filter is for the exchange, the key and the queue
    #[command(after_help = examples!["warren undelivered list orders --kind unroutable"])]
    List {
        /// Only those of this kind
        #[arg(long, value_parser = ["unroutable", "dropped", "refused"])]
        kind: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
}

pub(super) fn run(Verb::List { kind, listing }: Verb, manager: &Manager) -> Result {
    manager.list(manager.all("undelivered").query("kind", kind), &listing, COLUMNS)
}
