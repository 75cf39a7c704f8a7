//! The clients on a map. Those that are alike are one node, so that a fleet fits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;
use warren_core::{ClientId, ConnectionView, Name};
use xxhash_rust::xxh3::xxh3_64;

use super::topology::Chosen;
use crate::call::Call;
use crate::routes::connections::label;

#[derive(Serialize, ToSchema)]
struct Group {
    /// The same from call to call.
    id: String,
    protocol: &'static str,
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

/// Those that use what is chosen, as far as the caller may see them. The busiest come first.
pub(super) fn around(
    call: &Call,
    vhost: &str,
    chosen: &Chosen,
) -> (Vec<Publishers>, Vec<Consumers>) {
    let mut connections = call.operator.connections();
    connections.retain(|connection| connection.vhost == vhost);
    (publishers(&connections, chosen), consumers(&connections, chosen))
}

fn publishers(connections: &[ConnectionView], chosen: &Chosen) -> Vec<Publishers> {
    let names = HashSet::from_iter(chosen.exchanges.iter().map(|it| &it.spec.name));
    let is_chosen = |(name, _): &&(Name, u64)| names.contains(name);
    let publishing = connections.iter().filter(|it| it.exchanges.iter().any(|it| is_chosen(&it)));
    let node = |(group, members): (Group, Vec<&ConnectionView>)| {
        let mut sums = BTreeMap::<_, u64>::new();
        for (name, count) in members.iter().flat_map(|it| &it.exchanges).filter(is_chosen) {
            *sums.entry(name).or_default() += count;
        }
        let published =
            |(name, published): (&Name, u64)| Published { name: name.to_string(), published };
        Publishers { group, exchanges: sums.into_iter().map(published).collect() }
    };
    let mut all = Vec::from_iter(grouped(publishing).map(node));
    all.sort_by_key(|it| {
        Reverse(it.exchanges.iter().map(|it| it.published).sum::<u64>().checked_ilog2())
    });
    all
}

fn consumers(connections: &[ConnectionView], chosen: &Chosen) -> Vec<Consumers> {
    let mut queues_of = HashMap::<ClientId, Vec<Name>>::default();
    for consumer in chosen.queues.iter().flat_map(|queue| queue.consumers()) {
        queues_of.entry(consumer.connection).or_default().push(consumer.queue);
    }
    let node = |(group, members): (Group, Vec<&ConnectionView>)| {
        let queues = BTreeSet::from_iter(members.iter().flat_map(|it| &queues_of[&it.id]));
        let delivered = members.iter().map(|it| it.traffic.delivered).sum();
        Consumers { group, delivered, queues: queues.into_iter().map(Name::to_string).collect() }
    };
    let consuming = connections.iter().filter(|it| queues_of.contains_key(&it.id));
    let mut all = Vec::from_iter(grouped(consuming).map(node));
    all.sort_by_key(|it| Reverse(it.delivered.checked_ilog2()));
    all
}

fn grouped<'a>(
    connections: impl Iterator<Item = &'a ConnectionView>,
) -> impl Iterator<Item = (Group, Vec<&'a ConnectionView>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for connection in connections {
        let likeness = (connection.arrival.protocol, &connection.user, stem(label(connection)));
        groups.entry(likeness).or_default().push(connection);
    }
    groups.into_iter().map(|((protocol, user, stem), members)| {
        let id = format!("{:016x}", xxh3_64([protocol, user, stem].join("\0").as_bytes()));
        let first = label(members[0]);
        let is_one_name = members.iter().all(|member| label(member) == first);
        let name = if is_one_name { first.into() } else { format!("{stem}*") };
        (Group { id, protocol, user: user.to_string(), name, connections: members.len() }, members)
    })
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
