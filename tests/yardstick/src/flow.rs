//! Drives publishers and consumers from one thread, within fixed windows, checking each message.

use crate::ledger::{self, Arrivals, Confirms, Stamp};
use crate::sys::{self, POLLIN, POLLOUT, PollFd};
use crate::wire::{Event, Template, Wire, fail};
use crate::{amqp, mqtt, stomp};
use std::io::Result;
use std::time::{Duration, Instant};

const LARGEST_WRITE: usize = 64 * 1024;
/// A publisher waits until this fraction of its window is free, so that the size of its writes
/// does not depend on how the broker groups its replies.
const REFILL_DIVISOR: u32 = 5;
/// Silence for this long means that the rest is lost.
const STALL_LIMIT: Duration = Duration::from_secs(15);
const DRAIN_LIMIT: Duration = Duration::from_secs(60);

/// A body with room for a stamp, then a pattern that is checked on arrival.
pub fn body(size: usize) -> Vec<u8> {
    let noise = |index: usize| ((index as u32).wrapping_mul(0x9E37_79B1) >> 24) as u8;
    (0..size).map(noise).collect()
}

pub enum Link {
    Amqp(amqp::Client),
    Mqtt(Wire),
    Stomp(Wire),
}

impl Link {
    fn wire(&mut self) -> &mut Wire {
        match self {
            Self::Amqp(amqp::Client { wire, .. }) | Self::Mqtt(wire) | Self::Stomp(wire) => wire,
        }
    }

    /// Decodes what has been read and sends the acknowledgements that it calls for.
    fn serve(&mut self, mut on: impl FnMut(Event) -> Result<()>) -> Result<()> {
        match self {
            Self::Amqp(amqp::Client { wire, decoder }) => {
                wire.parse(|input, out| decoder.step(input, out, &mut on))
            }
            Self::Mqtt(wire) => wire.parse(|input, out| mqtt::step(input, out, &mut on)),
            Self::Stomp(wire) => wire.parse(|input, _| stomp::step(input, &mut on)),
        }?;
        self.wire().flush()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub size: usize,
    /// The most messages that a publisher may be ahead of the slowest consumer.
    pub window: u32,
    /// The most unconfirmed messages that a publisher may have, if the broker confirms.
    pub confirm_window: Option<u32>,
    /// Message n is for consumer n modulo their number, rather than for all of them.
    pub dealt: bool,
    /// Messages a second from each publisher, rather than as many as the windows allow.
    pub rate: Option<u32>,
    /// Whether to record each message's time from publish to delivery.
    pub timed: bool,
}

pub struct Publisher {
    link: Link,
    /// Used in turn.
    templates: Vec<Template>,
    confirms: Confirms,
}

impl Publisher {
    pub fn new(link: Link, templates: Vec<Template>) -> Self {
        Self { link, templates, confirms: Confirms::default() }
    }

    fn write(&mut self, mut stamp: Stamp, count: u32) -> Result<()> {
        let wire = self.link.wire();
        let (earlier, later) =
            self.templates.split_at(stamp.sequence as usize % self.templates.len());
        for template in later.iter().chain(earlier).cycle().take(count as usize) {
            let start = wire.output.len();
            wire.output.extend_from_slice(&template.bytes);
            let copy = &mut wire.output[start..];
            copy[template.body_at..][..Stamp::SIZE].copy_from_slice(&stamp.encode());
            if let Some(at) = template.packet_id_at {
                copy[at..][..2].copy_from_slice(&ledger::packet_id(stamp.sequence).to_be_bytes());
            }
            stamp.sequence += 1;
        }
        wire.flush()
    }
}

struct Consumer {
    link: Link,
    /// By publisher.
    arrivals: Vec<Arrivals>,
}

#[derive(Default)]
pub struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub unconfirmed: u64,
}

pub struct Flow {
    shape: Shape,
    body: Vec<u8>,
    publishers: Vec<Publisher>,
    consumers: Vec<Consumer>,
    /// The publishers' sockets, then the consumers'.
    sockets: Vec<PollFd>,
    epoch: Instant,
    /// By publisher.
    pub sent: Vec<u32>,
    /// Duplicates are not counted.
    pub delivered: u64,
    pub latencies_ns: Vec<u64>,
}

impl Flow {
    pub fn new(shape: Shape, publishers: Vec<Publisher>, consumers: Vec<Link>) -> Result<Self> {
        Self::resume(shape, vec![0; publishers.len()], publishers, consumers)
    }

    /// A flow whose consumers are already owed `sent` messages from each publisher.
    pub fn resume(
        shape: Shape,
        sent: Vec<u32>,
        mut publishers: Vec<Publisher>,
        mut consumers: Vec<Link>,
    ) -> Result<Self> {
        let sockets = (publishers.iter_mut().map(|p| &mut p.link).chain(&mut consumers))
            .map(|link| Ok(PollFd { fd: link.wire().unblock()?, events: 0, revents: 0 }))
            .collect::<Result<_>>()?;
        let arrivals = vec![Arrivals::default(); sent.len()];
        let consumer = |link| Consumer { link, arrivals: arrivals.clone() };
        let mut flow = Self {
            shape,
            body: body(shape.size),
            publishers,
            consumers: consumers.into_iter().map(consumer).collect(),
            sockets,
            epoch: Instant::now(),
            sent,
            delivered: 0,
            latencies_ns: vec![],
        };
        // Deliveries may have been read together with the last reply of the setup.
        (0..flow.consumers.len()).try_for_each(|index| flow.consume(index))?;
        Ok(flow)
    }

    /// Publishes for `duration`, or until each publisher has sent `count` more, then waits for
    /// the last delivery and confirm. Returns the time to the last of them.
    pub fn run(&mut self, duration: Duration, count: u32) -> Result<Duration> {
        let (start, first) = (Instant::now(), self.sent.clone());
        let (mut progress, mut progressed) = ((self.delivered, 0), Duration::ZERO);
        loop {
            let now = start.elapsed();
            let (mut publishing, mut wait) = (false, Duration::from_millis(100));
            let mut due = count;
            if let Some(rate) = self.shape.rate {
                let interval = Duration::from_secs(1) / rate;
                let ticks = (now.as_nanos() / interval.as_nanos()) as u32 + 1;
                (due, wait) = (ticks.min(count), interval * ticks - now);
            }
            for (index, first) in first.iter().enumerate().take(self.publishers.len()) {
                let done = self.sent[index] - first;
                if now < duration && done < count {
                    publishing = true;
                    if self.publish(index, due - done)? {
                        wait = Duration::ZERO;
                    }
                }
            }
            let unconfirmed = self.unconfirmed();
            let sent: u64 = self.sent.iter().map(|&sent| u64::from(sent)).sum();
            let confirmed =
                if self.shape.confirm_window.is_some() { sent - unconfirmed } else { 0 };
            if progress != (self.delivered, confirmed) {
                (progress, progressed) = ((self.delivered, confirmed), now);
            }
            let finished = !publishing && unconfirmed == 0 && self.delivered == self.owed();
            if finished || now > progressed + STALL_LIMIT || now > duration + DRAIN_LIMIT {
                return Ok(progressed);
            }
            self.exchange(wait)?;
        }
    }

    /// Writes up to `wanted` messages if the windows allow, and says whether more could follow.
    fn publish(&mut self, index: usize, wanted: u32) -> Result<bool> {
        let sequence = self.sent[index];
        let mut window = self.shape.window;
        let mut room = window - (sequence - self.slowest(index).min(sequence));
        let publisher = &mut self.publishers[index];
        if let Some(limit) = self.shape.confirm_window {
            window = window.min(limit);
            room = room.min(limit - publisher.confirms.waiting());
        }
        let per_write = (LARGEST_WRITE / publisher.templates[0].bytes.len()) as u32;
        let count = room.min(wanted).min(per_write);
        if count == 0 || room < window / REFILL_DIVISOR || !publisher.link.wire().output.is_empty()
        {
            return Ok(false);
        }
        if self.shape.confirm_window.is_some() {
            publisher.confirms.add(count);
        }
        self.sent[index] += count;
        let sent_at_ns = self.epoch.elapsed().as_nanos() as u64;
        publisher.write(Stamp { publisher: index as u32, sequence, sent_at_ns }, count)?;
        Ok(count < room.min(wanted))
    }

    /// The distance between the sequence numbers that one consumer gets.
    fn stride(&self) -> u32 {
        if self.shape.dealt { self.consumers.len() as u32 } else { 1 }
    }

    /// The lowest of a publisher's sequence numbers that some consumer has yet to pass.
    fn slowest(&self, publisher: usize) -> u32 {
        let stride = self.stride();
        let awaited = |(index, consumer): (u32, &Consumer)| {
            consumer.arrivals[publisher].next * stride + index % stride
        };
        (0..).zip(&self.consumers).map(awaited).min().unwrap_or(u32::MAX)
    }

    fn owed(&self) -> u64 {
        let copies = self.consumers.len() as u64 / u64::from(self.stride());
        self.sent.iter().map(|&sent| u64::from(sent) * copies).sum()
    }

    fn unconfirmed(&self) -> u64 {
        self.publishers.iter().map(|p| u64::from(p.confirms.waiting())).sum()
    }

    /// Waits for the sockets, and serves those that are ready.
    fn exchange(&mut self, wait: Duration) -> Result<()> {
        let publishers = self.publishers.iter_mut().map(|p| &mut p.link);
        let links = publishers.chain(self.consumers.iter_mut().map(|c| &mut c.link));
        for (socket, link) in self.sockets.iter_mut().zip(links) {
            socket.events = if link.wire().output.is_empty() { POLLIN } else { POLLIN | POLLOUT };
        }
        sys::poll(&mut self.sockets, wait)?;
        for index in 0..self.sockets.len() {
            if self.sockets[index].revents == 0 {
                continue;
            }
            if let Some(Publisher { link, confirms, .. }) = self.publishers.get_mut(index) {
                link.wire().fill()?;
                link.serve(|event| match event {
                    Event::Confirm { tag, multiple } => confirms.confirm(tag, multiple),
                    Event::Puback(id) => confirms.puback(id),
                    Event::Message(_) => fail("a publisher was sent a message"),
                })?;
            } else {
                let index = index - self.publishers.len();
                self.consumers[index].link.wire().fill()?;
                self.consume(index)?;
            }
        }
        Ok(())
    }

    fn consume(&mut self, index: usize) -> Result<()> {
        let (stride, now_ns) = (self.stride(), self.epoch.elapsed().as_nanos() as u64);
        let Consumer { link, arrivals } = &mut self.consumers[index];
        let (pattern, remainder) = (&self.body[Stamp::SIZE..], index as u32 % stride);
        link.serve(|event| {
            let Event::Message(body) = event else { return fail("a consumer was sent a confirm") };
            let stamp = match body.split_first_chunk() {
                Some((stamp, rest)) if rest == pattern => Stamp::decode(*stamp),
                _ => return fail("a message body was altered"),
            };
            let from = stamp.publisher as usize;
            if self.sent.get(from).is_none_or(|&sent| stamp.sequence >= sent) {
                return fail("a message arrived that was never sent");
            }
            if stamp.sequence % stride != remainder {
                return fail("a message reached the wrong consumer");
            }
            if arrivals[from].record(stamp.sequence / stride) {
                self.delivered += 1;
                if self.shape.timed {
                    self.latencies_ns.push(now_ns.saturating_sub(stamp.sent_at_ns));
                }
            }
            Ok(())
        })
    }

    pub fn faults(&self) -> Faults {
        let arrivals = || self.consumers.iter().flat_map(|consumer| &consumer.arrivals);
        Faults {
            lost: self.owed() - self.delivered,
            duplicated: arrivals().map(|a| a.duplicated).sum(),
            reordered: arrivals().map(|a| a.reordered).sum(),
            unconfirmed: self.unconfirmed(),
        }
    }
}
