//! Taking other homes' posts, each once.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Site;
use crate::cluster::{Home, Parcel, Post};
use crate::courier::{Consignment, Posted, check_room};
use crate::queue::{Admission, Queue};
use crate::topology::{Origin, Routing, Target, Topology};
use crate::{Error, Marks, Message, QueueId};

/// Which posts a site has taken, for each office. They are stored by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermarks(BTreeMap<Home, Watermark>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Watermark {
    serial: u64,
    /// Those of which something was refused, and whose office may not have heard that.
    refused: Vec<u64>,
}

impl Watermarks {
    pub fn retain(&mut self, may_send: impl Fn(Home) -> bool) {
        self.0.retain(|&home, _| may_send(home));
    }
}

impl Site {
    /// Returns the places of the messages that were refused.
    pub(super) fn take_post(
        &mut self,
        from: Home,
        post: &Post,
        floor: u64,
    ) -> Result<Vec<u32>, Error> {
        if post.serial == 0 {
            return self.distribute(post);
        }
        let watermark = self.watermarks.0.entry(from).or_default();
        if post.serial <= watermark.serial {
            // It is no longer known which part was refused.
            return if watermark.refused.contains(&post.serial) {
                Err(Error::Unavailable)
            } else {
                Ok(vec![])
            };
        }
        let result = self.distribute(post);
        let watermark = self.watermarks.0.entry(from).or_default();
        watermark.serial = post.serial;
        watermark.refused.retain(|&serial| serial >= floor);
        watermark.refused.extend((result != Ok(vec![])).then_some(post.serial));
        result
    }

    fn distribute(&mut self, post: &Post) -> Result<Vec<u32>, Error> {
        let Ok(vhost) = self.broker.vhost(&post.vhost) else { return Ok(vec![]) };
        let (topology, mut posted, mut whole) = (vhost.topology.read(), vec![], vec![]);
        for Parcel(messages, addressees) in &post.parcels {
            let queues = self.find(addressees);
            let is_plain = !queues.is_empty() && !queues.iter().any(|it| it.0.needs_order());
            if is_plain && post.admission == Admission::Asked {
                let targets =
                    queues.iter().map(|(queue, marks)| Target { queue, marks: marks.clone() });
                let (targets, start) = (Vec::from_iter(targets), posted.len());
                posted.resize(start + messages.len(), Posted::Nowhere);
                self.courier.post(&topology, messages, (&targets, &[]), &mut posted[start..]);
                continue;
            }
            for message in messages {
                let mut group = [match addressees.is_empty() {
                    true => route(&topology, message),
                    false => Consignment::to(&queues, Arc::clone(message)),
                }];
                if post.admission == Admission::Whole {
                    whole.extend(group);
                    continue;
                }
                self.courier.post_group(&topology, &mut group, post.admission);
                posted.push(group[0].posted);
            }
        }
        if !whole.is_empty() {
            check_room(&whole, &topology, |queue| self.courier.is_here(queue))?;
            self.courier.post_group(&topology, &mut whole, Admission::Promised);
        }
        Ok((0..).zip(posted).filter(|it| it.1 == Posted::Refused).map(|it| it.0).collect())
    }

    /// Those that are still there, in the order of their ids.
    fn find(&self, addressees: &[(Marks, crate::storage::NumberSet)]) -> Vec<(Arc<Queue>, Marks)> {
        let known = self.broker.own_node().queues.read();
        let mut queues = vec![];
        for (marks, ids) in addressees {
            let found = ids.iter().filter_map(|id| known.get(&QueueId(id))?.upgrade());
            queues.extend(found.map(|queue| (queue, marks.clone())));
        }
        queues.sort_by_key(|(queue, _)| queue.spec.id);
        queues
    }
}

/// For a message that must pass an exchange that deduplicates. Its sender has retained and shown it.
fn route(topology: &Topology, message: &Arc<Message>) -> Consignment {
    let (origin, mut routing) = (Origin::Client(None), Routing::default());
    // It goes nowhere if the exchange has been deleted since.
    topology.route(message, &origin, |_| false, &mut routing).ok();
    (routing.shelf, routing.taps) = (None, vec![]);
    Consignment::new(Arc::clone(message), origin, &routing)
}
