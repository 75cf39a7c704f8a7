//! What the demo prints when it is ready.

use std::env;

use warren_cli::{USUAL_URL, VARIABLES};

use super::address_of;
use crate::command::banner;
use crate::server::Server;
use crate::settings::Protocol;

const COMMANDS: [&str; 7] = [
    "status",
    "sub --topic 'plant/+/temp' --count 10",
    "tap --exchange orders --count 10",
    "undelivered",
    "explain --exchange orders --key Order.Created",
    "queues peek payments.failed",
    "queues redrive payments.failed",
];

pub(super) fn render(server: &Server) -> String {
    let url = Protocol::Http.url(address_of(server, Protocol::Http));
    let mut lines = banner::listeners(server);
    lines.push(
        "\nSimulated sensors, services, a legacy system and a dashboard are using it.".into(),
    );
    lines.push(format!("Watch them at {url}/#/map"));
    lines.push("Log in as guest, with the password guest.".into());
    lines.push("\nTry, in another terminal:".into());
    // They would lead the commands to a real broker, or log them in as its user.
    let set = Vec::from_iter(VARIABLES.into_iter().filter(|it| env::var_os(it).is_some()));
    lines.extend((!set.is_empty()).then(|| format!("  unset {}", set.join(" "))));
    lines.extend((url != USUAL_URL).then(|| format!("  export WARREN_URL={url}")));
    let program = program();
    lines.extend(COMMANDS.map(|command| format!("  {program} {command}")));
    lines.push("\nCtrl-C stops the demo, and removes its data.\n".into());
    lines.join("\n")
}

/// As it was found, which after `cargo run` is not on the PATH.
fn program() -> String {
    let name = env::args_os().next().unwrap_or_default();
    let path = env::current_exe().ok().filter(|_| name != "warren");
    let quoted = path.and_then(|it| Some(shlex::try_quote(it.to_str()?).ok()?.into()));
    quoted.unwrap_or("warren".into())
}
