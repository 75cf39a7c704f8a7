//! A simulated client.

use std::f64::consts::TAU;
use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use warren_bench::client::{Client, Heard, Part};

use super::Stage;

/// Long enough to see on the map that a client has gone.
const RECONNECT_DELAY: Duration = Duration::from_secs(3);
/// Rates swell and ebb by a third over this time, so that the charts have a shape.
const TIDE: Duration = Duration::from_secs(90);

type Compose = Box<dyn Fn(u32) -> String + Send + Sync>;

pub(super) struct Actor {
    pub(super) part: Part,
    pub(super) habit: Habit,
    pub(super) stay: Stay,
}

/// What it publishes.
pub(super) enum Habit {
    Listens,
    /// Its messages are numbered over all its connections. The `first` come at once.
    Repeats {
        key: String,
        every: Duration,
        first: u32,
        compose: Compose,
    },
    /// The body of each message that it gets.
    PassesOn {
        key: &'static str,
    },
}

pub(super) enum Stay {
    Forever,
    /// Then it drops its connection without a goodbye, and comes back.
    For(Duration),
    /// It subscribes, and goes offline for good.
    Briefly,
}

impl Actor {
    /// Comes back whatever is done to it, and then declares what it needs, as a service would.
    pub(super) async fn perform(self, first_connection: Client, stage: Stage) {
        if matches!(self.stay, Stay::Briefly) {
            return drop(first_connection.leave().await);
        }
        let (mut connection, mut serial) = (Ok(first_connection), 0);
        loop {
            let has_left_by_itself = match connection {
                Ok(client) => self.act(client, &mut serial).await.unwrap_or(false),
                Err(_) => false,
            };
            sleep(RECONNECT_DELAY).await;
            if !has_left_by_itself {
                stage.set().await.ok();
            }
            connection = Client::open(&self.part, None).await;
        }
    }

    /// Returns `true` at the end of its stay, and `false` if its queue is gone.
    async fn act(&self, mut client: Client, serial: &mut u32) -> Result<bool, warren_bench::Error> {
        let (start, habit) = (Instant::now(), &self.habit);
        let departure = if let Stay::For(time) = self.stay { Some(start + time) } else { None };
        let mut due = matches!(habit, Habit::Repeats { .. }).then_some(start);
        let (mut sequence, mut is_cancelled) = (0u32, false);
        let mut outgoing: Vec<(&str, Vec<u8>)> = vec![];
        while !is_cancelled {
            tokio::select! {
                filled = client.fill() => filled?,
                () = reach(due) => {
                    let Habit::Repeats { key, every, first, compose } = habit else { continue };
                    *serial = serial.wrapping_add(1);
                    outgoing.push((key, compose(*serial).into()));
                    let pause = if *serial < *first { Duration::ZERO } else { vary(*every, start) };
                    due = Some(Instant::now() + pause);
                }
                () = reach(departure) => return Ok(true),
            }
            client.digest(|heard| match (heard, habit) {
                (Heard::Message(body), Habit::PassesOn { key }) => {
                    outgoing.push((key, body.into()))
                }
                (Heard::Cancelled, _) => is_cancelled = true,
                _ => {}
            })?;
            for (key, body) in outgoing.drain(..) {
                client.publish(sequence, key, &body);
                sequence = sequence.wrapping_add(1);
            }
            client.flush().await?;
        }
        client.leave().await.map(|()| false)
    }
}

async fn reach(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

fn vary(pause: Duration, start: Instant) -> Duration {
    let tide = 1.0 + (TAU * start.elapsed().div_duration_f64(TIDE)).sin() / 3.0;
    pause.mul_f64((0.75 + fastrand::f64() / 2.0) / tide)
}
