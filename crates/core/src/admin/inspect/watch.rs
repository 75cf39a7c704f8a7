//! Watching an exchange through a tap.

use std::future::poll_fn;
use std::sync::Arc;

use super::Inspector;
use crate::error::Resource;
use crate::limits::check_pattern;
use crate::routing::Sieve;
use crate::tap::Tap;
use crate::{Action, Error, Name, Pattern, Sample, Tag, UnixMillis};

/// Of a broker. Each costs its exchange's publishers a match, and may hold a sample.
const TAPS_MAX: usize = 32;
/// Of a user other than an administrator.
const USER_TAPS_MAX: usize = 8;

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
        self.count_tap()?;
        taps.push(Arc::clone(&tap));
        Ok(Watch { inspector: self.clone(), exchange: exchange.into(), tap })
    }

    fn count_tap(&self) -> Result<(), Error> {
        let (user, mut tappers) = (self.user(), self.operator.broker.tappers.lock());
        let own = tappers.iter().filter(|it| **it == user).count();
        let (max, holder) = if tappers.len() == TAPS_MAX {
            (TAPS_MAX, Resource::broker())
        } else if own >= USER_TAPS_MAX && !self.is_administrator() {
            (USER_TAPS_MAX, Resource::named("user", &user))
        } else {
            tappers.push(user);
            return Ok(());
        };
        Err(Error::LimitReached { what: "tap", max: max as u64, holder })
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
        let (user, mut tappers) =
            (self.inspector.user(), self.inspector.operator.broker.tappers.lock());
        if let Some(index) = tappers.iter().position(|it| *it == user) {
            tappers.swap_remove(index);
        }
    }
}
