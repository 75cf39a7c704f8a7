//! What operators see of a link.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use warren_core::{Name, Outcome, UnixMillis};
use warren_transport::wall_time;

use crate::address::Address;
use crate::link::Side;
use crate::plan::{LinkId, Plan};

/// As long as that of the API's other rates.
const RATE_INTERVAL_MS: u64 = 5000;

/// What is shown of an end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoint {
    /// Without a login.
    pub uri: String,
    pub queue: Option<Name>,
    pub exchange: Option<Name>,
    pub key: Option<Name>,
}

impl Endpoint {
    pub(crate) fn of_queue(name: &Name) -> Self {
        Self { queue: Some(name.clone()), ..Self::default() }
    }

    pub(crate) fn of_exchange(name: Option<&Name>, key: Option<&Name>) -> Self {
        Self { exchange: name.cloned(), key: key.cloned(), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkState {
    #[default]
    Starting,
    Running,
    /// Its destination takes no messages just now.
    Blocked,
    Down,
}

#[derive(Clone, Debug)]
pub struct LinkView {
    pub id: LinkId,
    /// `None` for the broker itself.
    pub author: Option<Name>,
    pub figures: LinkFigures,
}

/// The counts are since the link was last defined or restarted, or came to this node.
#[derive(Clone, Debug, Default)]
pub struct LinkFigures {
    /// The source, and the destination.
    pub endpoints: [Endpoint; 2],
    pub state: LinkState,
    pub since: UnixMillis,
    /// It stays after the link has recovered.
    pub last_error: Option<(UnixMillis, String)>,
    /// Confirmed by the destination, and for a bridge also by the source.
    pub forwarded: [u64; 2],
    /// The same, a second.
    pub rates: [f64; 2],
    pub in_flight: u64,
    pub dropped: u64,
    pub failures: u64,
}

/// What a flow has done in one turn.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) forwarded: u64,
    pub(crate) dropped: u64,
    pub(crate) error: Option<Box<str>>,
}

/// What all the links of each kind have forwarded, with those that are gone.
pub(crate) type Totals = [AtomicU64; 4];

pub(crate) struct Gauge {
    id: LinkId,
    author: Option<Name>,
    totals: Arc<Totals>,
    readings: Mutex<(LinkFigures, Meter)>,
}

/// Counts by intervals, so that a rate needs no timer.
#[derive(Default)]
struct Meter {
    interval: u64,
    current: [u64; 2],
    previous: [u64; 2],
}

impl LinkState {
    pub const ALL: [Self; 4] = [Self::Starting, Self::Running, Self::Blocked, Self::Down];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Down => "down",
        }
    }
}

impl Tally {
    pub(crate) fn give_up(&mut self, reason: Box<str>) -> Outcome {
        (self.dropped, self.error) = (self.dropped + 1, Some(reason));
        Outcome::Reject
    }
}

impl Meter {
    fn advance(&mut self, now: UnixMillis) {
        let interval = now.0 / RATE_INTERVAL_MS;
        if interval != self.interval {
            let previous = if interval == self.interval + 1 { self.current } else { [0; 2] };
            *self = Self { interval, current: [0; 2], previous };
        }
    }
}

impl Gauge {
    pub(crate) fn new(plan: &Plan, totals: Arc<Totals>) -> Self {
        let work = plan.work.as_ref().ok();
        let endpoints = work.map(|it| it.endpoints()).unwrap_or_default();
        let figures = LinkFigures { endpoints, since: wall_time(), ..LinkFigures::default() };
        let (id, author) = (plan.id.clone(), work.and_then(|it| it.author.user().cloned()));
        Self { id, author, totals, readings: (figures, Meter::default()).into() }
    }

    pub(crate) fn view(&self) -> LinkView {
        let (figures, meter) = &mut *self.readings.lock();
        meter.advance(wall_time());
        let rates = meter.previous.map(|count| count as f64 * 1000.0 / RATE_INTERVAL_MS as f64);
        LinkView {
            id: self.id.clone(),
            author: self.author.clone(),
            figures: LinkFigures { rates, ..figures.clone() },
        }
    }

    pub(crate) fn note_address(&self, side: Side, address: &Address) {
        self.readings.lock().0.endpoints[side as usize].uri = address.to_string();
    }

    pub(crate) fn note_tallies(&self, tallies: [Tally; 2], now: UnixMillis) {
        for (way, Tally { forwarded, dropped, error }) in tallies.into_iter().enumerate() {
            if forwarded + dropped > 0 {
                self.totals[self.id.kind as usize].fetch_add(forwarded, Relaxed);
                let (figures, meter) = &mut *self.readings.lock();
                meter.advance(now);
                meter.current[way] += forwarded;
                figures.forwarded[way] += forwarded;
                figures.dropped += dropped;
                error.inspect(|reason| {
                    self.set_error(figures, reason, "a link has dropped a message")
                });
            }
        }
    }

    pub(crate) fn note_dropped(&self, count: usize) {
        self.readings.lock().0.dropped += count as u64;
    }

    pub(crate) fn note_state(&self, state: LinkState, blockage: Option<&str>, in_flight: usize) {
        let figures = &mut self.readings.lock().0;
        figures.in_flight = in_flight as u64;
        if state != figures.state {
            if matches!(figures.state, LinkState::Starting | LinkState::Down) {
                tracing::info!(vhost = ?self.id.vhost, kind = self.id.kind.name(), link = ?self.id.name, "a link is running");
            }
            blockage.inspect(|reason| {
                self.set_error(figures, reason, "a link's destination is blocked")
            });
            (figures.state, figures.since) = (state, wall_time());
        }
    }

    pub(crate) fn note_failure(&self, reason: String) {
        let figures = &mut self.readings.lock().0;
        self.set_error(figures, &reason, "a link is down");
        (figures.failures, figures.in_flight) = (figures.failures + 1, 0);
        if figures.state != LinkState::Down {
            (figures.state, figures.since) = (LinkState::Down, wall_time());
        }
    }

    /// The log gets an error that keeps coming only once a minute.
    fn set_error(&self, figures: &mut LinkFigures, reason: &str, event: &str) {
        let (now, minute) = (wall_time(), |time: UnixMillis| time.0 / 60_000);
        let is_known =
            |(time, known): &(_, String)| known == reason && minute(*time) == minute(now);
        if !figures.last_error.as_ref().is_some_and(is_known) {
            tracing::warn!(vhost = ?self.id.vhost, kind = self.id.kind.name(), link = ?self.id.name, ?reason, "{event}");
        }
        figures.last_error = Some((now, reason.into()));
    }
}
