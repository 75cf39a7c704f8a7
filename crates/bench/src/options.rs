use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;

use crate::client::{Address, Guarantee, Protocol};
use crate::stamp::STAMP_BYTES;
use crate::{Error, Result};

const USUAL_DURATION: Duration = Duration::from_secs(10);
/// No protocol but AMQP carries more than MQTT's 256 MiB.
const SIZE_MAX: u64 = 255 << 20;
const USUAL_WINDOW: usize = 10_000;
const USUAL_WINDOW_BYTES: usize = 16 << 20;
const USUAL_BATCH_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct Options {
    /// Where to publish: amqp, mqtt or stomp, each also with s, +ws or +wss; ws or wss for JSON
    #[arg(value_name = "URL", default_value = "amqp://127.0.0.1")]
    publish: String,
    /// Where to consume, if elsewhere or in another protocol
    #[arg(long, value_name = "URL")]
    consume: Option<String>,
    /// Connections that publish
    #[arg(long, default_value = "1", value_name = "N")]
    pub(crate) publishers: NonZeroU16,
    /// Connections that each get every message
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub(crate) consumers: u16,
    /// Have the consumers divide the messages between them
    #[arg(long)]
    pub(crate) shared: bool,
    /// Stop after this many from each publisher
    #[arg(long, value_name = "N")]
    messages: Option<NonZeroU32>,
    /// Stop after this long [default: 10s, unless --messages is given]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Of each body, from 16 bytes
    #[arg(long, default_value = "64")]
    size: ByteSize,
    /// Headers or user properties on each message
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub(crate) headers: u8,
    /// Topics that each publisher goes through in turn
    #[arg(long, default_value = "1", value_name = "N")]
    pub(crate) topics: NonZeroU16,
    /// Messages a second from each publisher [default: as many as the broker takes]
    #[arg(long, value_name = "N")]
    pub(crate) rate: Option<NonZeroU32>,
    /// What the broker is asked to promise
    #[arg(long, value_enum, default_value_t = Guarantee::None)]
    pub(crate) guarantee: Guarantee,
    /// For the queues of AMQP and STOMP consumers, such as quorum
    #[arg(long, value_name = "TYPE")]
    pub(crate) queue_type: Option<String>,
    /// Unconfirmed messages of a publisher, and the prefetch of a consumer but for MQTT
    #[arg(long, default_value = "500", value_name = "N")]
    pub(crate) in_flight: NonZeroU16,
    /// How far a publisher may run ahead of the consumers [default: 10000, or 16 MiB if less]
    #[arg(long, value_name = "N")]
    window: Option<NonZeroU32>,
    /// The most messages in one write [default: 64 KiB of them]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroU16>,
    /// Speak MQTT 5 rather than 3.1.1
    #[arg(long)]
    pub(crate) mqtt5: bool,
    /// PEM file of the authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub(crate) ca: Option<PathBuf>,
    /// How long the broker may be silent before the rest counts as lost
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) patience: Duration,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

impl Options {
    /// Of the publishers and of the consumers. Unlike clap's, these errors do not repeat a password.
    pub(crate) fn addresses(&self) -> Result<[Address; 2]> {
        let publish = Address::parse(&self.publish)?;
        if !(STAMP_BYTES as u64..=SIZE_MAX).contains(&self.size.0) {
            return Err(Error::of(format!("--size must be from {STAMP_BYTES} bytes to 255 MiB")));
        }
        if self.headers > 0 && publish.protocol == Protocol::Mqtt && !self.mqtt5 {
            return Err(Error::of("--headers needs --mqtt5, since MQTT 3.1.1 has none"));
        }
        if self.consumers == 0 && !self.is_acknowledged() {
            return Err(Error::of(
                "without consumers, only --guarantee ack or durable shows progress",
            ));
        }
        Ok([publish, Address::parse(self.consume.as_ref().unwrap_or(&self.publish))?])
    }

    pub(crate) fn size(&self) -> usize {
        self.size.0 as usize
    }

    /// A sequence number has 32 bits.
    pub(crate) fn messages_each(&self) -> u64 {
        self.messages.map_or(u32::MAX, NonZeroU32::get).into()
    }

    pub(crate) fn duration(&self) -> Option<Duration> {
        self.duration.or(self.messages.is_none().then_some(USUAL_DURATION))
    }

    pub(crate) fn window(&self) -> u64 {
        let usual = (USUAL_WINDOW_BYTES / self.size()).clamp(2, USUAL_WINDOW);
        self.window.map_or(usual as u64, |it| it.get().into())
    }

    pub(crate) fn batch(&self) -> u64 {
        self.batch.map_or(USUAL_BATCH_BYTES.div_ceil(self.size()) as u64, |it| it.get().into())
    }

    /// How many consumers each message is for.
    pub(crate) fn copies(&self) -> u64 {
        if self.shared { self.consumers.min(1) } else { self.consumers }.into()
    }

    pub(crate) fn is_acknowledged(&self) -> bool {
        self.guarantee != Guarantee::None
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.guarantee == Guarantee::Durable
    }

    pub(crate) fn header_pairs(&self) -> Vec<(String, String)> {
        (0..self.headers)
            .map(|number| (format!("header-{number}"), format!("value-{number}")))
            .collect()
    }
}
