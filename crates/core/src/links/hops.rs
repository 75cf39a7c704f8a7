//! What keeps federated exchanges from passing a message round for ever.

use crate::{Name, Table, Value};

/// The header with a table for each link that a message has crossed, the latest first.
pub const RECEIVED_FROM: &str = "x-received-from";

/// Which messages may go on to one vhost of one broker.
#[derive(Clone, Debug, PartialEq)]
pub struct Hops {
    pub max: u64,
    pub broker: Name,
    pub vhost: Name,
}

impl Hops {
    /// The arguments of an [`ExchangeKind::FederationUpstream`](crate::ExchangeKind).
    pub(crate) const ARGUMENTS: [&str; 3] =
        ["x-max-hops", "x-downstream-name", "x-downstream-vhost"];

    pub fn to_arguments(&self) -> Table {
        let max = Value::Integer(self.max.cast_signed());
        let values = [max, self.broker.as_str().into(), self.vhost.as_str().into()];
        Self::ARGUMENTS.into_iter().zip(values).collect()
    }

    /// Whether a message with this [`RECEIVED_FROM`] has a hop left, and has not been there.
    pub fn allow(&self, received_from: Option<&Value>) -> bool {
        let Some(Value::Array(stops)) = received_from else { return true };
        (stops.len() as u64) < self.max && !self.is_among(stops)
    }

    pub fn is_among(&self, stops: &[Value]) -> bool {
        let says =
            |stop: &Table, fact, text: &str| stop.get(fact).and_then(Value::as_str) == Some(text);
        stops.iter().any(|stop| {
            matches!(stop, Value::Table(it)
                if says(it, "cluster-name", &self.broker) && says(it, "vhost", &self.vhost))
        })
    }
}
