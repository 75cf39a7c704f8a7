//! What the demo prints when it is ready.

use super::address_of;
use crate::banner;
use crate::server::Server;
use crate::settings::Protocol;

pub(super) fn render(server: &Server) -> String {
    let url = banner::url(Protocol::Http, address_of(server, Protocol::Http));
    let mut lines = banner::listeners(server);
    lines.push(
        "\nSimulated sensors, services, a legacy system and a dashboard are using it.".into(),
    );
    lines.push(format!("Watch them at {url}/#/map"));
    lines.push("Log in as guest, with the password guest.".into());
    lines.push("\nCtrl-C stops the demo, and removes its data.\n".into());
    lines.join("\n")
}
