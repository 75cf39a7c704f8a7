//! `warren status`.

use std::time::Duration;

use bytesize::ByteSize;
use serde_json::Value;
use serde_json::value::to_raw_value;

use super::manager::{Manager, items, number};
use crate::failure::{Cause, Failure, Result};
use crate::terminal::print_text;
use crate::terminal::table::{self, Column, plain};

const BY_PROTOCOL: &[Column] = &[
    Column::text("PROTOCOL", "name"),
    Column::count("CONNECTIONS", "connections"),
    Column::count("PUBLISHED", "message_stats.publish"),
    Column::count("DELIVERED", "message_stats.deliver_get"),
    Column::rate("IN/S", "message_stats.publish_details.rate"),
    Column::rate("OUT/S", "message_stats.deliver_get_details.rate"),
];

#[derive(clap::Args)]
pub(super) struct Status {}

pub(super) fn run(_: Status, manager: &Manager) -> Result {
    let overview = manager.print(&manager.api.at("overview").get()?, |it| describe(it, manager))?;
    match plain(&overview["alarms"]).as_str() {
        "" => Ok(()),
        alarms => Err(Cause::Alarm.saying(format!("publishers are held, for lack of: {alarms}"))),
    }
}

fn describe(overview: &Value, manager: &Manager) -> Result {
    let (totals, messages) = (&overview["object_totals"], &overview["queue_totals"]);
    let [product, version, name] =
        ["product_name", "product_version", "cluster_name"].map(|it| plain(&overview[it]));
    let alarms = Some(plain(&overview["alarms"])).filter(|it| !it.is_empty());
    let mut pairs = vec![
        ("Broker", format!("{product} {version}, {name}")),
        ("Alarms", alarms.unwrap_or("none".into())),
    ];
    match manager.api.at("nodes").get() {
        Ok(nodes) => {
            let nodes = serde_json::from_str::<Vec<Value>>(&nodes)?;
            if overview["clustered"] == true {
                let running = nodes.iter().filter(|it| it["running"] == true).count();
                pairs.push((
                    "Node",
                    format!(
                        "{}; {running} of {} are running",
                        plain(&overview["node"]),
                        nodes.len()
                    ),
                ));
            }
            pairs.extend(
                nodes.iter().filter(|it| it["name"] == overview["node"]).flat_map(resources),
            );
        }
        // They are only for the tag `monitoring`.
        Err(Failure { cause: Cause::Denied, .. }) => {}
        Err(failure) => return Err(failure),
    }
    let (ready, unacknowledged) =
        (&messages["messages_ready"], &messages["messages_unacknowledged"]);
    pairs.extend([
        ("Exchanges", plain(&totals["exchanges"])),
        ("Queues", plain(&totals["queues"])),
        ("Consumers", plain(&totals["consumers"])),
        ("Messages", format!("{ready} ready, {unacknowledged} unacknowledged")),
    ]);
    table::print_pairs(&pairs)?;
    print_text("")?;
    let protocols = items(&overview["protocols"]).iter().map(to_raw_value);
    table::print(BY_PROTOCOL, &protocols.collect::<Result<Vec<_>, _>>()?)
}

fn resources(node: &Value) -> [(&'static str, String); 3] {
    let size = |field| ByteSize(number(&node[field]));
    let uptime = Duration::from_secs(number(&node["uptime"]) / 1000);
    [
        ("Up for", humantime::format_duration(uptime).to_string()),
        (
            "Memory",
            format!(
                "{} resident; messages take {} of {}",
                size("mem_resident"),
                size("mem_used"),
                size("mem_limit")
            ),
        ),
        (
            "Disk",
            format!(
                "{} free, of which {} must stay so",
                size("disk_free"),
                size("disk_free_limit")
            ),
        ),
    ]
}
