//! Telling a message that makes a broker hang up from a line that keeps breaking.
//!
//! MQTT brokers often have no other way to refuse one. It is to blame if, several times in a row,
//! a connection lasts while idle and ends just after that message alone was sent.

use std::mem;
use std::time::Duration;

use tokio::time::Instant;

const STRIKES_MAX: u8 = 3;
const PROBATION: Duration = Duration::from_millis(500);
const REACTION_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Suspicion {
    strikes: u8,
    owes_probation: bool,
    sent: Option<Instant>,
}

impl Suspicion {
    pub(super) fn note_sent(&mut self) {
        self.sent = Some(Instant::now());
    }

    /// `is_suspect` if the broker has hung up while one message awaited its receipt.
    pub(super) fn note_loss(&mut self, is_suspect: bool) {
        let is_strike = is_suspect && self.sent.is_some_and(|it| it.elapsed() < REACTION_TIME_MAX);
        let strikes = if is_strike { self.strikes + 1 } else { 0 };
        *self = Self { strikes, owes_probation: is_strike, sent: None };
    }

    /// How long the new connection is to stay idle first.
    pub(super) fn take_probation(&mut self) -> Option<Duration> {
        mem::take(&mut self.owes_probation).then_some(PROBATION)
    }

    pub(super) fn take_conviction(&mut self) -> bool {
        let is_convicted = self.strikes >= STRIKES_MAX;
        if is_convicted {
            *self = Self::default();
        }
        is_convicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_that_ends_while_idle_clears_a_message() {
        let mut suspicion = Suspicion::default();
        let verdicts = [true, true, false, true, true, true].map(|is_sent| {
            is_sent.then(|| suspicion.note_sent());
            suspicion.note_loss(true);
            suspicion.take_conviction()
        });
        assert_eq!(verdicts, [false, false, false, false, false, true]);
    }
}
