//! From CONNECT to CONNECTED.

use std::net::IpAddr;
use std::time::Duration;

use warren_core::{Command, Credentials, DEFAULT_VHOST, GeneratedName};
use warren_transport::Heartbeat;

use super::{LANE, Output, Sequel, StompSession, write_bodiless};
use crate::codec::{Frame, Version};
use crate::refusal::{Result, refusal};

/// The shortest interval that the broker agrees to, in either direction.
const HEARTBEAT_MS_MIN: u32 = 1000;

/// The heart-beats that were agreed, in milliseconds; zero for none.
pub(super) struct Acceptance {
    broker_sends_ms: u32,
    client_sends_ms: u32,
}

impl StompSession {
    pub(super) fn connect(&mut self, frame: &Frame<'_>, out: &mut Output) -> Result<()> {
        let offered = frame.get("accept-version")?.unwrap_or("1.0".into());
        let is_offered =
            |version: &Version| offered.split(',').any(|it| it.trim() == version.name());
        let mismatch = || refusal("Version mismatch", "supported versions are 1.0,1.1,1.2");
        self.version = Version::ALL.into_iter().rfind(is_offered).ok_or_else(mismatch)?;
        let acceptance = Box::new(agree_on_heartbeats(frame)?);

        let credentials = match (frame.get("login")?, frame.get("passcode")?) {
            (None, None) => None,
            (user, password) => Some(Box::new(Credentials {
                user: user.unwrap_or_default().into(),
                password: password.unwrap_or_default().as_bytes().to_vec(),
            })),
        };
        self.prepare(Command::LogIn(credentials), out);
        let host = frame.get("host")?.unwrap_or(DEFAULT_VHOST.into());
        let enter = Command::Enter { or_default: is_host_name(&host), vhost: host.into() };
        out.ask(LANE, enter, self.token(Sequel::Connected(acceptance)));
        out.pause();
        Ok(())
    }

    pub(super) fn accept(&mut self, acceptance: &Acceptance, out: &mut Output) {
        let &Acceptance { broker_sends_ms, client_sends_ms } = acceptance;
        let interval = |ms: u32| (ms > 0).then(|| Duration::from_millis(ms.into()));
        out.set_heartbeat(Heartbeat::every(interval(broker_sends_ms), interval(client_sends_ms)));
        self.id = GeneratedName::with_prefix("").name();
        let headers = [
            ("version", self.version.name()),
            ("server", concat!("Warren/", env!("CARGO_PKG_VERSION"))),
            ("session", &self.id),
            ("heart-beat", &format!("{broker_sends_ms},{client_sends_ms}")),
        ];
        write_bodiless("CONNECTED", Version::V1_0, &headers, out);
        self.is_connected = true;
        out.resume();
    }
}

fn agree_on_heartbeats(frame: &Frame<'_>) -> Result<Acceptance> {
    let text = frame.get("heart-beat")?.unwrap_or("0,0".into());
    let interval = |text: &str| {
        text.trim().parse().ok().map(|ms: u32| if ms == 0 { 0 } else { ms.max(HEARTBEAT_MS_MIN) })
    };
    let acceptance = text.split_once(',').and_then(|(sends, wants)| {
        Some(Acceptance { client_sends_ms: interval(sends)?, broker_sends_ms: interval(wants)? })
    });
    acceptance
        .ok_or_else(|| refusal("Bad CONNECT", format!("'{text}' is not a valid 'heart-beat'")))
}

/// The specification has clients put the name that they connected to in `host`, and many do. That
/// is told from a mistyped vhost by its shape.
fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    matches!(host, "" | "localhost")
        || host.parse::<IpAddr>().is_ok()
        || (host.contains('.') && host.split('.').all(is_label))
}
