//! What the broker prints when it is ready.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use warren_core::GUEST;

use crate::server::Server;
use crate::settings::{Protocol, Settings};

pub(crate) fn render(settings: &Settings, server: &Server) -> String {
    let (listening, mut users) = (server.listening(), server.user_names());
    let mut lines = listeners(server);
    users.sort_unstable();
    let is_guest_only = settings.admin.is_none() && users == [GUEST];
    let user = settings.admin.as_ref().map_or_else(|| users.join(" or "), |it| it.user.clone());
    lines.push(match (&settings.cluster, is_guest_only) {
        // It has no users until it has joined.
        (Some(cluster), _) => format!(
            "It is the node {}, and listens for other nodes on {}.",
            cluster.node, cluster.listen
        ),
        (None, true) => "Log in as guest, with the password guest.".into(),
        (None, false) => format!("Log in as {}.", user.escape_debug()),
    });
    let is_exposed = listening.iter().any(|(_, address)| !address.ip().is_loopback());
    if is_exposed && is_guest_only {
        lines.push(
            "That works only from this machine. \
             For others, set WARREN_ADMIN_USER and WARREN_ADMIN_PASSWORD."
                .into(),
        );
    }
    lines.push(format!("Data is kept in {}.", settings.data_dir.display()));
    lines.push(format!("Try: {}\n", command_to_try(listening)));
    lines.join("\n")
}

pub(crate) fn listeners(server: &Server) -> Vec<String> {
    let mut lines = vec![format!("Warren {} is listening:", env!("CARGO_PKG_VERSION"))];
    for &(protocol, address) in server.listening() {
        lines.push(format!("  {:<10} {}", protocol.to_string(), protocol.url(address)));
    }
    lines
}

/// One that needs no login, and only tools that most machines have.
fn command_to_try(listening: &[(Protocol, SocketAddr)]) -> String {
    let Some(&(_, mut address)) =
        listening.iter().find(|(protocol, _)| *protocol == Protocol::Http)
    else {
        return "warren --help".into();
    };
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("curl {}/health", Protocol::Http.url(address))
}
