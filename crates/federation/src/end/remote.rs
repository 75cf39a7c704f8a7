//! An end in another broker: reads, writes and heartbeats for a caller.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::io::{poll_read_buf, poll_write_buf};
use warren_core::UnixMillis;
use warren_transport::{Caller, Complaint, Dialogue};

const READ_BYTES: usize = 64 << 10;
/// A buffer that a large message has stretched past this is given back.
const KEPT_BYTES_MAX: usize = 4 * READ_BYTES;
/// A beat is half a heartbeat interval, so the other broker may miss two.
const SILENT_BEATS_MAX: u32 = 4;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

pub(super) struct Remote {
    pub(super) caller: Box<dyn Caller>,
    stream: Pin<Box<dyn Stream>>,
    input: BytesMut,
    beat: Pin<Box<Sleep>>,
    silent_beats: u32,
    is_held_up: bool,
}

impl Remote {
    pub(super) fn new(caller: Box<dyn Caller>, stream: Pin<Box<dyn Stream>>) -> Self {
        let (input, silent_beats, is_held_up) = Default::default();
        Self {
            caller,
            stream,
            input,
            beat: Box::pin(sleep(Duration::ZERO)),
            silent_beats,
            is_held_up,
        }
    }

    pub(super) fn take_turn(
        &mut self,
        (now, has_room): (UnixMillis, bool),
        dialogue: &mut Dialogue,
        cx: &mut Context<'_>,
    ) -> Result<bool, Complaint> {
        if !has_room {
            // The other broker cannot be blamed for a silence that this one imposes.
            self.silent_beats = 0;
        }
        let read =
            if has_room && !dialogue.is_over { self.read(now, dialogue, cx) } else { Ok(false) };
        self.keep_beat(dialogue, cx)?;
        // Even after an error, which may have an answer.
        let written = self.write(&mut dialogue.wire, cx);
        // What a broker has said before it hung up tells more than the write that then fails.
        if read? { Ok(true) } else { written.map(|()| false).map_err(hang_up) }
    }

    /// Returns whether there was anything.
    fn read(
        &mut self,
        now: UnixMillis,
        dialogue: &mut Dialogue,
        cx: &mut Context<'_>,
    ) -> Result<bool, Complaint> {
        if self.input.is_empty() && self.input.capacity() > KEPT_BYTES_MAX {
            self.input = BytesMut::new();
        }
        self.input.reserve(READ_BYTES);
        match poll_read_buf(self.stream.as_mut(), cx, &mut self.input).map_err(hang_up)? {
            Poll::Pending => return Ok(false),
            Poll::Ready(0) => return Err(hang_up("the broker has closed the connection")),
            Poll::Ready(_) => self.silent_beats = 0,
        }
        while let length @ 1.. = self.caller.handle_frame(&self.input, now, dialogue)? {
            self.input.advance(length);
        }
        Ok(true)
    }

    fn keep_beat(
        &mut self,
        dialogue: &mut Dialogue,
        cx: &mut Context<'_>,
    ) -> Result<(), Complaint> {
        let Some(interval) =
            self.caller.heartbeat().filter(|_| dialogue.greeting.is_some() && !dialogue.is_over)
        else {
            return Ok(());
        };
        while self.beat.as_mut().poll(cx).is_ready() {
            self.silent_beats += 1;
            if self.silent_beats > SILENT_BEATS_MAX {
                return Err(Complaint::of("the broker has missed its heartbeats"));
            }
            self.caller.write_heartbeat(dialogue);
            self.beat.as_mut().reset(Instant::now() + interval / 2);
        }
        Ok(())
    }

    fn write(&mut self, wire: &mut BytesMut, cx: &mut Context<'_>) -> std::io::Result<()> {
        let is_stretched = wire.capacity() > KEPT_BYTES_MAX;
        while !wire.is_empty() {
            match poll_write_buf(self.stream.as_mut(), cx, wire)? {
                Poll::Pending => {
                    self.is_held_up = true;
                    return Ok(());
                }
                Poll::Ready(0) => return Err(std::io::ErrorKind::WriteZero.into()),
                // On a slow line, the answer to a ping waits behind all that was written before.
                Poll::Ready(_) if mem::take(&mut self.is_held_up) => self.silent_beats = 0,
                Poll::Ready(_) => {}
            }
        }
        if is_stretched {
            *wire = BytesMut::new();
        }
        _ = self.stream.as_mut().poll_flush(cx)?;
        Ok(())
    }
}

fn hang_up(cause: impl ToString) -> Complaint {
    Complaint::HungUp(cause.to_string())
}
