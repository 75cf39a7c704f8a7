//! The time as the core was last told it, and who wants to be woken when.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::courier::Replaying;
use crate::mailbox::{Mailbox, Wakeups};
use crate::queue::Queue;
use crate::retained::Shelf;
use crate::vhost::Vhost;

/// A time that is earlier by less than this comes from a slow thread, not from a clock set back.
const LAG_MS_MAX: u64 = 1000;

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnixMillis(pub u64);

impl UnixMillis {
    pub const NEVER: Self = Self(u64::MAX);

    /// A time by which `millis` have surely passed, although this one was rounded down.
    #[inline]
    pub(crate) fn after(self, millis: u64) -> Self {
        Self(self.0.saturating_add(millis).saturating_add(1))
    }

    /// Of what may last so long from this time. Without any time, it is over whatever the clock says.
    #[inline]
    pub(crate) fn deadline(self, millis: Option<u64>) -> Self {
        match millis {
            None => Self::NEVER,
            Some(0) => Self(0),
            Some(millis) => self.after(millis),
        }
    }
}

pub(crate) enum Sleeper {
    Queue(Weak<Queue>),
    Client(Weak<Mailbox>),
    /// A client whose login is answered late.
    Login(Weak<Mailbox>),
    /// A queue whose departures were claimed by somebody who could not forward them.
    Departures(Weak<Queue>),
    /// The session that has this queue.
    Session(Weak<Queue>),
    Shelf(Weak<Shelf>),
    Status(Weak<Vhost>),
    /// Retained messages that a client could not wait for.
    Replay(Box<Replaying>),
}

#[derive(Default)]
pub(crate) struct Clock {
    now: AtomicU64,
    /// Nothing else is locked while this is.
    alarms: Mutex<Alarms>,
}

#[derive(Default)]
struct Alarms {
    by_time: BTreeMap<Alarm, Sleeper>,
    last_number: u64,
    timekeeper: Option<Waker>,
}

/// What a sleeper keeps of its alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alarm {
    time: UnixMillis,
    number: u64,
}

impl Alarm {
    pub(crate) const OFF: Self = Self { time: UnixMillis::NEVER, number: 0 };

    /// An alarm is only ever brought forward. One that rings early is set again, which keeps the
    /// clock's lock off the message path.
    #[inline]
    pub(crate) fn is_later_than(self, time: UnixMillis) -> bool {
        self.time > time
    }
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> UnixMillis {
        UnixMillis(self.now.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set(&self, UnixMillis(time): UnixMillis) {
        let is_news = |now: u64| time > now || time + LAG_MS_MAX < now;
        self.now.fetch_update(Relaxed, Relaxed, |now| is_news(now).then_some(time)).ok();
    }

    /// Replaces `old` with an alarm at `time`.
    pub(crate) fn set_alarm(
        &self,
        old: Alarm,
        time: UnixMillis,
        sleeper: Sleeper,
        wakeups: &mut Wakeups,
    ) -> Alarm {
        let mut alarms = self.alarms.lock();
        alarms.last_number += 1;
        let alarm = Alarm { time, number: alarms.last_number };
        if alarms.by_time.first_key_value().is_none_or(|(first, _)| alarm < *first) {
            wakeups.extend(alarms.timekeeper.take());
        }
        alarms.by_time.remove(&old);
        alarms.by_time.insert(alarm, sleeper);
        alarm
    }

    pub(crate) fn cancel(&self, alarm: &mut Alarm) {
        if *alarm != Alarm::OFF {
            self.alarms.lock().by_time.remove(&std::mem::replace(alarm, Alarm::OFF));
        }
    }

    pub(crate) fn clear(&self) {
        let alarms = std::mem::take(&mut self.alarms.lock().by_time);
        drop(alarms);
    }

    pub(crate) fn take_due(&self) -> Option<Sleeper> {
        let mut alarms = self.alarms.lock();
        let first = alarms.by_time.first_entry()?;
        (first.key().time <= self.now()).then(|| first.remove())
    }

    /// Returns the time of the first alarm, and wakes `waker` if an earlier one is set.
    pub(crate) fn park(&self, waker: &Waker) -> UnixMillis {
        let mut alarms = self.alarms.lock();
        alarms.timekeeper = Some(waker.clone());
        alarms.by_time.first_key_value().map_or(UnixMillis::NEVER, |(alarm, _)| alarm.time)
    }
}
