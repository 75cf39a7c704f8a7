//! `warren explain`.

use serde_json::{Value, json};

use super::flags::{Headers, Route, object};
use super::manager::{Manager, items};
use crate::failure::{Cause, Result};
use crate::terminal::table::plain;
use crate::terminal::{print_lines, printable};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("address")
    .args(["topic", "exchange", "key"]).required(true).multiple(true))]
pub(super) struct Explain {
    #[command(flatten)]
    route: Route,
    #[command(flatten)]
    headers: Headers,
    /// Also say whether this user may publish there
    #[arg(long = "as", value_name = "USER")]
    publisher: Option<String>,
    /// That user's MQTT client id, which topic permissions can refer to
    #[arg(long, value_name = "ID", requires = "publisher")]
    client_id: Option<String>,
}

pub(super) fn run(explain: Explain, manager: &Manager) -> Result {
    let Explain { route, headers, publisher, client_id } = explain;
    let properties = json!({"headers": object(&headers.headers)});
    let mut question = json!({"properties": properties, "user": publisher, "client_id": client_id});
    match &route.topic {
        Some(topic) => question["topic"] = topic.as_str().into(),
        None => question["routing_key"] = route.key.as_deref().unwrap_or_default().into(),
    }
    let answer = manager.exchange(route.exchange()).join("explain").post(&question)?;
    let answer = manager.print(&answer, describe)?;
    if answer["user"]["may_publish"] == false {
        Err(Cause::Denied.saying("that user may not publish there"))
    } else if items(&answer["queues"]).is_empty() {
        Err(Cause::NotRouted.saying("the message would reach no queue"))
    } else {
        Ok(())
    }
}

fn describe(answer: &Value) -> Result {
    let mut lines = vec![];
    let mut section = |title: &str, list: &str, line: fn(&Value) -> String| {
        let entries = items(&answer[list]);
        lines.extend((!entries.is_empty()).then(|| format!("{title}:")));
        lines.extend(entries.iter().map(|it| format!("  {}", line(it))));
    };
    section("Steps", "steps", |step| plain(&step["text"]));
    section("Queues", "queues", plain);
    section("Near misses", "near_misses", |miss| {
        let [kind, name, reason] =
            ["destination_type", "destination", "reason"].map(|it| plain(&miss[it]));
        format!("{kind} '{name}': {reason}")
    });
    let [name, reason] = ["name", "reason"].map(|it| plain(&answer["user"][it]));
    match answer["user"]["may_publish"].as_bool() {
        Some(true) => lines.push(format!("User '{name}' may publish there.")),
        Some(false) => lines.push(format!("User '{name}' may not publish there: {reason}")),
        None => {}
    }
    print_lines(lines.iter().map(|it| printable(it)))
}
