//! Lists of messages, which the API gives a page at a time.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use warren_core::TOPIC_EXCHANGE;

use super::manager::{Manager, number, print_items};
use crate::failure::Result;
use crate::remote::Call;
use crate::terminal::table::{Column, plain};
use crate::terminal::{hint, note, print_json};

const PAGE_SIZE_MAX: u64 = 10_000;
/// Half of where the broker ends a page, since it counts more than the payloads.
const ROOMY_PAGE_BYTES_MAX: usize = 32 << 20;
/// How much of a payload is shown, unless as JSON.
const EXCERPT_BYTES: u64 = 120;

pub(super) const TOPIC: Column = Column::text("TOPIC", "topic");
pub(super) const KEY: Column = Column::text("KEY", "routing_key");
pub(super) const BYTES: Column = Column::count("BYTES", "payload_bytes");
pub(super) const ARRIVED: Column = Column::time("ARRIVED", "arrived_at");
pub(super) const PAYLOAD: Column = Column::made("PAYLOAD", "payload", excerpt);

#[derive(clap::Args)]
pub(super) struct Span {
    /// Pass over this many
    #[arg(long, default_value_t = 0, value_name = "N")]
    offset: u64,
    /// Show at most this many
    #[arg(short = 'n', long, default_value_t = 100, value_name = "N")]
    count: u64,
}

pub(super) fn list(manager: &Manager, call: Call<'_>, span: &Span, columns: &[Column]) -> Result {
    let (call, mut messages) = (cut_to_excerpts(manager, call), Vec::<Box<RawValue>>::new());
    loop {
        let offset = span.offset.saturating_add(messages.len() as u64);
        let limit = (span.count - messages.len() as u64).min(PAGE_SIZE_MAX);
        if limit == 0 {
            hint(&format!("There may be more, from --offset {offset}."));
            break;
        }
        let answer =
            call.clone().query("offset", Some(offset)).query("limit", Some(limit)).get()?;
        let page: Vec<Box<RawValue>> = serde_json::from_str(&answer)?;
        let is_last = (page.len() as u64) < limit && !may_be_full(&answer)?;
        messages.extend(page.into_iter().take(limit as usize));
        if is_last {
            break;
        }
    }
    match manager.wants_json {
        true => print_json(&serde_json::to_string(&messages)?),
        false => print_items(columns, &messages),
    }
}

/// For a list that was asked of no exchange in particular. `kind` is the field that counts them.
pub(super) fn mention_other_exchanges(manager: &Manager, kind: &str) -> Result {
    let call = manager.named("exchanges", "vhost", manager.vhost());
    let answer = call.query("columns", Some(format!("name,{kind}"))).get()?;
    for exchange in serde_json::from_str::<Vec<Value>>(&answer)? {
        let (name, count) = (plain(&exchange["name"]), number(&exchange[kind]));
        if count > 0 && name != TOPIC_EXCHANGE {
            note(&format!("Not listed: {count} in the exchange '{name}'. Use --exchange."));
        }
    }
    Ok(())
}

/// A page of large messages ends early. Asking on after any other would repeat a message if the list
/// has grown since.
fn may_be_full(page: &str) -> Result<bool> {
    #[derive(Deserialize)]
    struct Size {
        payload_bytes: usize,
    }
    let sizes: Vec<Size> = serde_json::from_str(page)?;
    Ok(page.len() + sizes.iter().map(|it| it.payload_bytes).sum::<usize>() > ROOMY_PAGE_BYTES_MAX)
}

pub(super) fn cut_to_excerpts<'a>(manager: &Manager, call: Call<'a>) -> Call<'a> {
    call.query("truncate", (!manager.wants_json).then_some(EXCERPT_BYTES))
}

pub(super) fn excerpt(message: &Value) -> String {
    let form = if message["payload_encoding"] == "base64" { "base64:" } else { "" };
    let rest = if number(&message["payload_bytes"]) > EXCERPT_BYTES { "…" } else { "" };
    format!("{form}{}{rest}", plain(&message["payload"]))
}
