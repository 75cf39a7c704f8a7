//! Watching an exchange through a tap.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Inspector;
use crate::error::Resource;
use crate::limits::{check_pattern, count_up};
use crate::routing::Sieve;
use crate::tap::Tap;
use crate::{Action, Error, Name, Pattern, Sample, Tag, UnixMillis};

/// Of a broker. Each costs its exchange's publishers a match, and may hold a sample.
const TAPS_MAX: u64 = 32;

/// The tap is there for as long as this is.
pub struct Watch {
    inspector: Inspector,
    exchange: Name,
    tap: Arc<Tap>,
}

impl Inspector {
    /// Sees all that passes the exchange and matches the pattern, as if it were a topic exchange.
    pub fn watch(&self, exchange: &str, pattern: Option<Pattern>) -> Result<Watch, Error> {
        self.check_exchange(Action::Read, exchange)?;
        pattern.iter().try_for_each(check_pattern)?;
        let tap = Arc::new(Tap::new(Sieve::new(pattern)));
        let mut topology = self.vhost.topology.write();
        let taps = topology.taps_mut(exchange)?;
        if count_up(&self.operator.broker.taps, Some(TAPS_MAX)).is_none() {
            return Err(Error::LimitReached {
                what: "tap",
                max: TAPS_MAX,
                holder: Resource::broker(),
            });
        }
        taps.push(Arc::clone(&tap));
        Ok(Watch { inspector: self.clone(), exchange: exchange.into(), tap })
    }
}

impl Watch {
    /// Waits for what has passed since the last call. Nothing is lost if it is cancelled.
    pub async fn next(&mut self, now: UnixMillis) -> Result<Sample, Error> {
        let mut sample = poll_fn(|cx| self.tap.poll_sample(cx.waker())).await;
        // After that, so that no message published since a change is shown by the old rights.
        self.review(now)?;
        let (inspector, exchange) = (&self.inspector, &self.exchange);
        sample.sightings.retain(|it| {
            inspector.may_see(exchange, &it.message, &inspector.vhost.topology.read())
        });
        Ok(sample)
    }

    /// Fails once the exchange, the right to read it or the login is gone.
    pub fn review(&mut self, now: UnixMillis) -> Result<(), Error> {
        let Inspector { operator, vhost, rights } = &mut self.inspector;
        operator.broker.set_time(now);
        operator.refresh()?;
        operator.require(Tag::Management)?;
        *rights = operator.rights_in(vhost);
        if !vhost.topology.read().passage_of(&self.exchange)?.taps.contains(&self.tap) {
            return Err(Error::NotFound(Resource::exchange(&self.exchange, &vhost.name)));
        }
        self.inspector.check_exchange(Action::Read, &self.exchange)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Ok(taps) = self.inspector.vhost.topology.write().taps_mut(&self.exchange) {
            taps.retain(|tap| *tap != self.tap);
        }
        self.inspector.operator.broker.taps.fetch_sub(1, Relaxed);
    }
}
