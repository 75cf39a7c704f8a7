//! `warren tap`.

use std::pin::pin;

use serde_json::Value;

use super::flags::Route;
use super::follow::{Until, block_on, in_thread};
use super::manager::{Manager, items, number};
use super::messages::{cut_to_excerpts, excerpt};
use crate::failure::{Cause, Failure, Result};
use crate::terminal::table::{plain, time};
use crate::terminal::{counted, hint, note, print_json, print_text};

#[derive(clap::Args)]
pub(super) struct Tap {
    #[command(flatten)]
    route: Route,
    #[command(flatten)]
    until: Until,
}

pub(super) fn run(Tap { route, until }: Tap, manager: &Manager) -> Result {
    let mut lines = in_thread(cut_to_excerpts(manager, route.filtering(manager, "tap")).lines()?);
    let address = if route.topic.is_some() { "topic" } else { "routing_key" };
    block_on(async {
        let (mut cut_short, mut seen) = (pin!(until.cut_short()), 0);
        while !until.is_reached(seen) {
            let line = tokio::select! {
                biased;
                outcome = &mut cut_short => return outcome,
                line = lines.recv() => line,
            };
            let line =
                line.ok_or_else(|| Cause::Unreachable.saying("the connection was lost"))??;
            let event: Value = serde_json::from_str(&line)?;
            match event["event"].as_str().unwrap_or_default() {
                "open" => hint("Watching. Nothing is taken from any queue."),
                "message" | "skipped" if manager.wants_json => print_json(&line)?,
                "message" => print_text(&describe(&event, address))?,
                "skipped" => {
                    note(&format!("Skipped {}.", counted(number(&event["count"]), "message")))
                }
                "end" => return Err(Failure::other(plain(&event["reason"]))),
                _ => {}
            }
            seen += u64::from(event["event"] == "message");
        }
        Ok(())
    })
}

fn describe(message: &Value, address: &str) -> String {
    let (sender, queues) = (&message["sender"], &message["queues"]);
    let protocol = sender["protocol"].as_str().unwrap_or("-");
    let who = sender["client_id"].as_str().or(sender["user"].as_str()).unwrap_or("-");
    let fate = match number(&message["queue_count"]).saturating_sub(items(queues).len() as u64) {
        _ if message["outcome"] != "routed" => format!("({})", plain(&message["outcome"])),
        0 => plain(queues),
        unnamed => format!("{} and {unnamed} more", plain(queues)),
    };
    let (time, address) = (time(&message["arrived_at"]), plain(&message[address]));
    format!("{time}  {protocol:<5} {who}  {address} -> {fate}  {}", excerpt(message))
}
