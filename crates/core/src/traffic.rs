//! Running counts of what clients have moved, and of what has come and gone.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Message;
use crate::compact::Blank;

/// Any further protocol would count as the last of these.
const PROTOCOLS_MAX: usize = 8;

macro_rules! counts {
    ($plain:ident, $shared:ident: $($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $plain {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Blank for $plain {
            const BLANK: &Self = &Self { $($name: 0,)* };
        }

        impl std::ops::AddAssign for $plain {
            fn add_assign(&mut self, more: Self) {
                $(self.$name += more.$name;)*
            }
        }

        /// A sum that any thread can add to.
        #[derive(Default)]
        pub(crate) struct $shared {
            $($name: AtomicU64,)*
        }

        impl $shared {
            pub(crate) fn add(&self, more: $plain) {
                $(if more.$name > 0 {
                    self.$name.fetch_add(more.$name, Relaxed);
                })*
            }

            pub(crate) fn get(&self) -> $plain {
                $plain { $($name: self.$name.load(Relaxed),)* }
            }
        }
    };
}

counts! {
    Traffic, SharedTraffic:
    published,
    published_body_bytes,
    /// Published, and sent back since they reached no queue.
    returned,
    /// Published, and dropped for the same reason.
    unroutable,
    /// Published, and refused by a queue.
    refused,
    /// To consumers and by fetches.
    delivered,
    delivered_body_bytes,
    redelivered,
    acknowledged,
    read_bytes,
    written_bytes,
}

counts! {
    Churn, SharedChurn:
    connections_opened,
    connections_closed,
    lanes_opened,
    lanes_closed,
    /// By clients, whether or not they existed.
    queues_declared,
    /// With those that the broker had when it started.
    queues_created,
    queues_deleted,
}

/// A sum for each protocol that has been named to it.
#[derive(Default)]
pub(crate) struct TrafficByProtocol([(OnceLock<&'static str>, SharedTraffic); PROTOCOLS_MAX]);

impl TrafficByProtocol {
    pub(crate) fn add(&self, protocol: &'static str, more: Traffic) {
        let own = self.0.iter().find(|(name, _)| *name.get_or_init(|| protocol) == protocol);
        own.unwrap_or(&self.0[PROTOCOLS_MAX - 1]).1.add(more);
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = (&'static str, Traffic)> {
        self.0.iter().map_while(|(name, traffic)| Some((*name.get()?, traffic.get())))
    }

    pub(crate) fn get(&self) -> Traffic {
        let mut sum = Traffic::default();
        self.each().for_each(|(_, traffic)| sum += traffic);
        sum
    }
}

impl Traffic {
    #[inline]
    pub(crate) fn note_published(&mut self, message: &Message) {
        self.published += 1;
        self.published_body_bytes += message.body.len() as u64;
    }

    #[inline]
    pub(crate) fn note_delivered(&mut self, message: &Message, is_again: bool) {
        self.delivered += 1;
        self.delivered_body_bytes += message.body.len() as u64;
        self.redelivered += u64::from(is_again);
    }
}
