use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use crate::Result;
use crate::client::{Client, Heard};
use crate::course::Course;
use crate::stamp::Stamp;
use crate::tally::Tally;

/// Goes on until it is cancelled, or fails.
pub(crate) async fn consume(
    client: &mut Client,
    course: &Course,
    tally: &mut Tally,
) -> Result<Infallible> {
    // The publisher of each new message in one read.
    let mut publishers = vec![];
    loop {
        client.fill().await?;
        let now_us = course.now_us();
        client.digest(|heard| {
            let Heard::Message(body) = heard else { return };
            match Stamp::read(body, &course.blank_body).filter(|stamp| course.has_sent(stamp)) {
                Some(stamp) if tally.record(stamp, now_us) => publishers.push(stamp.publisher),
                Some(_) => {}
                None => tally.altered += 1,
            }
        })?;
        for run in publishers.chunk_by(PartialEq::eq) {
            let progress = &course.publishers[usize::from(run[0])];
            progress.delivered.fetch_add(run.len() as u64, Relaxed);
            progress.has_moved.notify_one();
        }
        publishers.clear();
        client.flush().await?;
    }
}
