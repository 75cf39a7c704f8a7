//! `warren disconnects`.

use serde_json::Value;

use super::manager::{Listing, Manager};
use crate::examples;
use crate::failure::Result;
use crate::terminal::table::{Column, plain};

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::time("ENDED", "disconnected_at"),
    Column::text("PROTOCOL", "protocol"),
    Column::made("PEER", "peer_host,peer_port", peer),
    Column::text("USER", "user"),
    Column::text("CLIENT", "client_id"),
    Column::text("REASON", "reason"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists them, the newest first; the filter is for the address, the user and the client id
    #[command(after_help = examples!["warren disconnects list sensor-7"])]
    List(Listing),
}

pub(super) fn run(Verb::List(listing): Verb, manager: &Manager) -> Result {
    manager.list(manager.all("disconnects"), &listing, COLUMNS)
}

fn peer(connection: &Value) -> String {
    let (host, port) = (plain(&connection["peer_host"]), &connection["peer_port"]);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
