//! `warren cluster`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::manager::{Manager, items};
use crate::examples;
use crate::failure::{Cause, Failure, Result};
use crate::terminal::prompt::Consent;
use crate::terminal::table::{self, Column, plain};
use crate::terminal::{hint, print_text, progress};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

const NODES: &[Column] = &[
    Column::text("NODE", "name"),
    Column::text("ADDRESS", "address"),
    Column::text("STATE", "state"),
    Column::count("REPLICAS", "replicas"),
    Column::count("LEADS", "leads"),
    Column::text("ALARM", "alarm"),
    Column::text("PROBLEM", "problem"),
];

const GROUPS: &[Column] = &[
    Column::text("GROUP", "name"),
    Column::text("LEADER", "leader"),
    Column::text("REPLICAS", "replicas"),
    Column::text("IN SYNC", "in_sync"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Shows the nodes and the groups, and fails if a node is down or a group has no leader
    #[command(after_help = examples!["warren cluster status --url http://b:15672"])]
    Status,
    /// Adds a node, which gets its share of the replicas once it runs, or changes a node's address
    #[command(after_help = examples!["warren cluster add d 10.0.0.4:7001"])]
    Add {
        /// Its --node, or NAME=HOST:PORT
        name: String,
        /// Where the others reach its --cluster
        #[arg(value_name = "HOST:PORT")]
        address: Option<String>,
    },
    /// Moves a node's replicas to the others and forgets it, whether or not it is running
    #[command(after_help = examples!["warren cluster remove c"])]
    Remove {
        /// The node
        name: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        patience: Patience,
    },
    /// Has a node close its clients and hand on the groups that it leads, until it starts again
    #[command(after_help = examples!["warren cluster drain b", "warren cluster drain b --undo"])]
    Drain {
        /// The node
        name: String,
        /// End its drain
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        patience: Patience,
    },
    /// Spreads replicas and leaders evenly over the nodes
    #[command(after_help = examples!["warren cluster rebalance --timeout 1h"])]
    Rebalance(Patience),
}

#[derive(clap::Args)]
pub(super) struct Patience {
    /// How long to wait until it is done, which the cluster sees to in any case; 0s does not wait
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub(super) fn run(verb: Option<Verb>, manager: &Manager) -> Result {
    let node = |name: &str| manager.api.at("cluster/nodes").join(name);
    match verb.unwrap_or(Verb::Status) {
        Verb::Status => judge(&manager.print(&manager.api.at("cluster").get()?, describe)?),
        Verb::Add { name, address } => {
            let given = address.as_deref().map(|it| (&*name, it)).or(name.split_once('='));
            let (name, address) = given.ok_or(Failure::other("the node's HOST:PORT is missing"))?;
            node(name).put(&json!({"address": address}))?;
            hint(&format!(
                "Start it with --node {name}, an empty data folder, and the members as its peers."
            ));
            Ok(())
        }
        Verb::Remove { name, consent, patience } => {
            consent.ask(&format!("Remove the node '{name}' for good"))?;
            node(&name).delete()?;
            // One that is asked to remove itself may not hear that it is gone.
            let is_gone = |status: &Value| {
                member(status, &name).is_none()
                    || (status["node"] == *name && !has_any_part(status, &name))
            };
            patience.wait(manager, "Moving its replicas", is_gone)
        }
        Verb::Drain { name, undo: true, .. } => node(&name).join("drain").delete().map(drop),
        Verb::Drain { name, patience, .. } => {
            node(&name).join("drain").put(&json!({}))?;
            let is_relieved = |status: &Value| {
                items(&status["groups"])
                    .iter()
                    .all(|it| it["leader"].as_str().is_some_and(|it| it != name))
            };
            patience.wait(manager, "Handing on its groups", is_relieved)
        }
        Verb::Rebalance(patience) => {
            manager.api.at("cluster/rebalance").post(&json!({}))?;
            patience.wait(manager, "Moving replicas", is_settled)
        }
    }
}

fn member<'a>(status: &'a Value, name: &str) -> Option<&'a Value> {
    items(&status["nodes"]).iter().find(|node| node["name"] == name)
}

fn is_settled(status: &Value) -> bool {
    items(&status["groups"]).iter().all(|group| group["settled"] == true)
}

fn has_any_part(status: &Value, name: &str) -> bool {
    let mut data_groups = items(&status["groups"]).iter().skip(1);
    data_groups
        .any(|group| group["settled"] != true || items(&group["replicas"]).contains(&name.into()))
}

impl Patience {
    fn wait(&self, manager: &Manager, work: &str, is_done: impl Fn(&Value) -> bool) -> Result {
        let start = Instant::now();
        let wait = || {
            while !self.timeout.is_zero()
                && !is_done(&serde_json::from_str(&manager.api.at("cluster").get()?)?)
            {
                if start.elapsed() > self.timeout {
                    return Err(Cause::TimedOut
                        .saying("it is not done yet, and goes on; see 'warren cluster status'"));
                }
                sleep(POLL_INTERVAL);
            }
            Ok(())
        };
        progress::during(wait, || format!("{work}, for {} s", start.elapsed().as_secs()))
    }
}

fn describe(status: &Value) -> Result {
    let readiness =
        status["reason"].as_str().map_or("ready".into(), |it| format!("not ready: {it}"));
    table::print_pairs(&[
        ("Cluster", plain(&status["id"])),
        ("Seen from", format!("{}, {readiness}", plain(&status["node"]))),
    ])?;
    [(NODES, "nodes"), (GROUPS, "groups")].into_iter().try_for_each(|(columns, field)| {
        print_text("")?;
        table::print(
            columns,
            &items(&status[field]).iter().map(to_raw_value).collect::<Result<Vec<_>, _>>()?,
        )
    })
}

fn judge(status: &Value) -> Result {
    let names = |field: &str, is_bad: fn(&Value) -> bool| {
        Vec::from_iter(
            items(&status[field]).iter().filter(|it| is_bad(it)).map(|it| plain(&it["name"])),
        )
        .join(", ")
    };
    match (names("nodes", |it| it["state"] == "down"), names("groups", |it| it["leader"].is_null()))
    {
        (_, groups) if !groups.is_empty() => {
            Err(Cause::Degraded.saying(format!("without a leader: {groups}")))
        }
        (nodes, _) if !nodes.is_empty() => Err(Cause::Degraded.saying(format!("down: {nodes}"))),
        _ => Ok(()),
    }
}
