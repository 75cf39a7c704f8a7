//! The clients on a map. Those that are alike are one node, so that a fleet fits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use warren_core::{ClientId, ConnectionView, Name};
use xxhash_rust::xxh3::xxh3_64;

use super::topology::Chosen;
use crate::call::Call;
use crate::cluster::Inquiry;
use crate::error::Reply;
use crate::routes::connections::label;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct Group {
    /// The same from call to call.
    id: String,
    protocol: String,
    user: String,
    /// The client id or `connection_name`. Of several, what they start with, and then `*`.
    name: String,
    connections: usize,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Publishers {
    #[serde(flatten)]
    group: Group,
    exchanges: Vec<Published>,
}

#[derive(Serialize, ToSchema)]
struct Published {
    name: String,
    published: u64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Consumers {
    #[serde(flatten)]
    group: Group,
    /// From any queue.
    delivered: u64,
    queues: Vec<String>,
}

/// Asks the nodes of these queues who consumes from them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Uses {
    vhost: Name,
    queues: Vec<Name>,
}

impl Inquiry for Uses {
    const PATH: &str = "/part/map/uses";
    type Part = Vec<(ClientId, Name)>;

    fn answer(self, call: &Call) -> Reply<Self::Part> {
        let queues =
            self.queues.iter().filter_map(|name| call.operator.queue(&self.vhost, name).ok());
        Ok(queues.flat_map(|queue| queue.consumers()).map(|it| (it.connection, it.queue)).collect())
    }
}

/// Asks the nodes of the clients for those that publish to these exchanges, and for these consumers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Clients {
    vhost: Name,
    exchanges: HashSet<Name>,
    uses: Vec<(ClientId, Name)>,
}

/// Clients that are alike, by protocol, user and the stem of their names.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Crowds(BTreeMap<String, Crowd>);

#[derive(Serialize, Deserialize)]
struct Crowd {
    group: Group,
    stem: String,
    delivered: u64,
    /// The exchanges with how often each was published to, or the queues.
    targets: BTreeMap<Name, u64>,
}

impl Inquiry for Clients {
    const PATH: &str = "/part/map/clients";
    /// Publishers, and consumers.
    type Part = [Crowds; 2];

    fn answer(self, call: &Call) -> Reply<Self::Part> {
        let mut queues_of = HashMap::<ClientId, BTreeMap<Name, u64>>::default();
        for (client, queue) in self.uses {
            queues_of.entry(client).or_default().insert(queue, 0);
        }
        let [mut publishers, mut consumers] = Self::Part::default();
        for connection in call.operator.connections().iter().filter(|it| it.vhost == self.vhost) {
            let chosen = connection.exchanges.iter().filter(|it| self.exchanges.contains(&it.0));
            publishers.add_client(connection, chosen.cloned().collect());
            consumers.add_client(connection, queues_of.remove(&connection.id).unwrap_or_default());
        }
        Ok([publishers, consumers])
    }
}

impl Crowds {
    fn add_client(&mut self, connection: &ConnectionView, targets: BTreeMap<Name, u64>) {
        if targets.is_empty() {
            return;
        }
        let (protocol, user, name) =
            (connection.arrival.protocol, &connection.user, label(connection));
        let likeness = [protocol, user, stem(name)].join("\0");
        let id = format!("{:016x}", xxh3_64(likeness.as_bytes()));
        let group = Group {
            id,
            protocol: protocol.into(),
            user: user.to_string(),
            name: name.into(),
            connections: 1,
        };
        self.add(
            likeness,
            Crowd {
                group,
                stem: stem(name).into(),
                delivered: connection.traffic.delivered,
                targets,
            },
        );
    }

    fn add(&mut self, likeness: String, more: Crowd) {
        let Some(crowd) = self.0.get_mut(&likeness) else {
            return drop(self.0.insert(likeness, more));
        };
        if crowd.group.name != more.group.name {
            crowd.group.name = format!("{}*", crowd.stem);
        }
        crowd.group.connections += more.group.connections;
        crowd.delivered += more.delivered;
        more.targets
            .into_iter()
            .for_each(|(name, count)| *crowd.targets.entry(name).or_default() += count);
    }
}

/// Those that use what is chosen, as far as the caller may see them. The busiest come first.
pub(super) async fn around(
    call: &Call,
    vhost: Name,
    chosen: &Chosen,
) -> Reply<(Vec<Publishers>, Vec<Consumers>)> {
    let queues = chosen.queues.iter().map(|it| it.spec().name.clone()).collect();
    let uses = call.inquire(Uses { vhost: vhost.clone(), queues }).await?.concat();
    let exchanges = chosen.exchanges.iter().map(|it| it.spec.name.clone()).collect();
    let mut sums = <[Crowds; 2]>::default();
    for part in call.inquire(Clients { vhost, exchanges, uses }).await? {
        for (sum, Crowds(crowds)) in sums.iter_mut().zip(part) {
            crowds.into_iter().for_each(|(likeness, crowd)| sum.add(likeness, crowd));
        }
    }
    let [mut publishers, mut consumers] =
        sums.map(|Crowds(crowds)| Vec::from_iter(crowds.into_values()));
    publishers.sort_by_key(|it| Reverse(it.targets.values().sum::<u64>().checked_ilog2()));
    consumers.sort_by_key(|it| Reverse(it.delivered.checked_ilog2()));
    let published = |(name, published): (Name, u64)| Published { name: name.into(), published };
    let publisher = |it: Crowd| Publishers {
        group: it.group,
        exchanges: it.targets.into_iter().map(published).collect(),
    };
    let consumer = |Crowd { group, delivered, targets, .. }| Consumers {
        group,
        delivered,
        queues: targets.into_keys().map(String::from).collect(),
    };
    Ok((
        publishers.into_iter().map(publisher).collect(),
        consumers.into_iter().map(consumer).collect(),
    ))
}

/// What comes before a serial number: a later word with a digit in it, or else digits at the end.
fn stem(label: &str) -> &str {
    let is_digit = |character: char| character.is_ascii_digit();
    let mut words = label.split_inclusive(|character: char| !character.is_alphanumeric());
    let first = words.next().unwrap_or_default();
    let plain: usize = words.take_while(|word| !word.contains(is_digit)).map(str::len).sum();
    label[..first.len() + plain].trim_end_matches(is_digit)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stem_ends_before_a_serial_number() {
        let cases = [
            ("sensor-12", "sensor-"),
            ("plant-7-pump", "plant-"),
            ("mqttjs_a1b2c3", "mqttjs_"),
            ("pump12", "pump"),
            ("k8s-worker", "k8s-worker"),
            ("été 3", "été "),
            ("", ""),
        ];
        for (label, stem) in cases {
            assert_eq!(super::stem(label), stem, "{label}");
        }
    }
}
