use std::convert::Infallible;
use std::future::pending;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use tokio::time::sleep;

use crate::Result;
use crate::cast::Keys;
use crate::client::{Client, Heard};
use crate::course::Course;
use crate::stamp::Stamp;

/// A publisher waits until this part of its window is free, or it would write ever smaller batches.
const REFILL_DIVISOR: u64 = 5;

/// It listens on after its last message, since the broker may yet refuse that.
pub(crate) async fn publish(
    client: &mut Client,
    course: &Course,
    number: u16,
    keys: &Keys,
) -> Result<Infallible> {
    let (options, progress) = (&course.options, &course.publishers[usize::from(number)]);
    let total = options.messages_each();
    let in_flight = u64::from(options.in_flight.get().min(client.dialect.in_flight_max()));
    let (mut body, mut sent, mut confirmed) = (course.blank_body.clone(), 0u64, 0u64);
    loop {
        let now_us = course.now_us();
        let left = if course.winding_down.is_cancelled() { 0 } else { total - sent };
        let arrived = progress.delivered.load(Relaxed).checked_div(options.copies());
        let limits = [
            arrived.map(|arrived| (options.window(), sent.saturating_sub(arrived))),
            options.is_acknowledged().then_some((in_flight, sent - confirmed)),
        ];
        let room = |(max, used): (u64, u64)| {
            Some(max - used).filter(|&it| it >= max / REFILL_DIVISOR).unwrap_or(0)
        };
        let room = limits.into_iter().flatten().map(room).fold(left, u64::min);
        let rate = options.rate.map(|rate| u128::from(rate.get()));
        let due = rate.map_or(u64::MAX, |rate| (u128::from(now_us) * rate / 1_000_000) as u64 + 1);
        let count = room.min(due - sent).min(options.batch());
        if count > 0 {
            for sequence in (sent..sent + count).map(|it| it as u32) {
                Stamp { publisher: number, sequence, sent_us: now_us }.write(&mut body);
                client.publish(sequence, keys.of(sequence), &body);
            }
            sent += count;
            progress.sent.store(sent, Release);
            // At a given rate, a message takes up the time until the next is due.
            let until_us = rate.map_or(0, |rate| due_us(sent, rate)).max(now_us);
            course.publishers_last_us.fetch_max(until_us, Relaxed);
            client.flush().await?;
            // The consumers may be on this thread, and their clocks are running.
            tokio::task::yield_now().await;
            continue;
        }
        let next_due = async {
            let Some(rate) = rate.filter(|_| room > 0) else { return pending().await };
            sleep(Duration::from_micros(due_us(sent, rate).saturating_sub(now_us))).await;
        };
        tokio::select! {
            filled = client.fill() => filled?,
            () = progress.has_moved.notified() => {}
            () = course.winding_down.cancelled(), if left > 0 => {}
            () = next_due => {}
        }
        client.digest(|heard| {
            if let Heard::Confirmed(count) = heard {
                confirmed = sent.min(confirmed + count);
                progress.confirmed.store(confirmed, Relaxed);
                course.publishers_last_us.fetch_max(course.now_us(), Relaxed);
            }
        })?;
    }
}

fn due_us(sequence: u64, rate: u128) -> u64 {
    (u128::from(sequence) * 1_000_000).div_ceil(rate) as u64
}
