use super::arguments::{Arguments, COUNT_MAX, InvalidArgument, parse_interval};
use super::queue::CONSUMER_TIMEOUT;
use super::{QueueKind, QueueRules};
use crate::{STREAM_OFFSET, Table, UnixMillis, Value};

const PRIORITY: &str = "x-priority";

#[derive(Debug)]
pub(crate) struct ConsumerRules {
    pub(crate) priority: i64,
    pub(crate) start: StreamStart,
    pub(crate) timeout_ms: Option<u64>,
}

/// Where a reader joins a stream.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StreamStart {
    Offset(u64),
    Last,
    Next,
    Time(UnixMillis),
}

impl ConsumerRules {
    pub(crate) fn read(
        arguments: &Table,
        queue: &QueueRules,
        now: UnixMillis,
    ) -> Result<Self, InvalidArgument> {
        let arguments = Arguments(arguments);
        if queue.kind != QueueKind::Stream {
            arguments.refuse(&[STREAM_OFFSET], "it is only for streams")?;
        }
        let starts =
            || "first, last, next, an offset, a timestamp or an interval such as '1h'".into();
        let start = arguments.read(STREAM_OFFSET, starts, |value| StreamStart::read(value, now))?;
        let timeout_ms = arguments.integer(CONSUMER_TIMEOUT, 0..=COUNT_MAX)?;
        Ok(Self {
            priority: arguments.signed(PRIORITY)?.unwrap_or(0),
            start: start.unwrap_or(StreamStart::Next),
            timeout_ms: timeout_ms.or(queue.consumer_timeout_ms),
        })
    }
}

impl StreamStart {
    fn read(value: &Value, now: UnixMillis) -> Option<Self> {
        Some(match value {
            Value::Integer(offset) => Self::Offset(u64::try_from(*offset).ok()?),
            Value::Timestamp(seconds) => Self::Time(UnixMillis(seconds.saturating_mul(1000))),
            _ => match value.as_str()? {
                "first" => Self::Offset(0),
                "last" => Self::Last,
                "next" => Self::Next,
                interval => Self::Time(UnixMillis(now.0.saturating_sub(parse_interval(interval)?))),
            },
        })
    }
}
