use std::collections::VecDeque;
use std::fmt::Display;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use thin_vec::ThinVec;
use warren_core::{Command, LaneId, Request, UnixMillis};

use crate::ending::Ending;

/// All that a session can cause: bytes for its client, commands for the core, and the end.
pub struct Output<Token> {
    pub wire: BytesMut,
    pub(crate) text_frames: TextFrames,
    pub(crate) requests: VecDeque<Request<Token>>,
    pub(crate) now: UnixMillis,
    pub(crate) instant: Instant,
    pub(crate) alarm: Option<Instant>,
    pub(crate) heartbeat: Heartbeat,
    pub(crate) is_paused: bool,
    pub(crate) is_certified: bool,
    pub(crate) ending: Option<Box<Ending>>,
}

/// Where each text frame in the output ends, for a link that sends each as its own message.
/// `None` on a link that has no messages.
pub(crate) type TextFrames = Option<ThinVec<usize>>;

/// What the two ends agreed, to tell a quiet connection from a dead one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heartbeat {
    /// 0 for no limit, in each.
    send_after_ms: u32,
    expect_within_ms: u32,
}

impl Heartbeat {
    /// How long the broker may go without writing, and how long the client may.
    pub fn new(send_after: Option<Duration>, expect_within: Option<Duration>) -> Self {
        let [send_after_ms, expect_within_ms] = [send_after, expect_within]
            .map(|time| time.unwrap_or_default().as_millis().try_into().unwrap_or(u32::MAX));
        Self { send_after_ms, expect_within_ms }
    }

    /// For ends that have each promised a sign of life in every interval. The broker's is always
    /// in good time, while the client may miss two.
    pub fn every(broker_interval: Option<Duration>, client_interval: Option<Duration>) -> Self {
        Self::new(broker_interval.map(|it| it / 2), client_interval.map(|it| it * 5 / 2))
    }

    pub(crate) fn send_after(self) -> Option<Duration> {
        (self.send_after_ms > 0).then(|| Duration::from_millis(self.send_after_ms.into()))
    }

    pub(crate) fn expect_within(self) -> Option<Duration> {
        (self.expect_within_ms > 0).then(|| Duration::from_millis(self.expect_within_ms.into()))
    }
}

impl<Token> Output<Token> {
    pub(crate) fn new(has_messages: bool) -> Self {
        Self {
            wire: BytesMut::new(),
            text_frames: has_messages.then(ThinVec::new),
            requests: VecDeque::new(),
            now: UnixMillis::default(),
            instant: Instant::now(),
            alarm: None,
            heartbeat: Heartbeat::default(),
            is_paused: false,
            is_certified: false,
            ending: None,
        }
    }

    /// When the current batch arrived.
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    /// The same on a clock that nobody can set, for deadlines.
    pub fn instant(&self) -> Instant {
        self.instant
    }

    /// Whether the client has shown a verified certificate that names a user.
    pub fn is_certified(&self) -> bool {
        self.is_certified
    }

    /// Asks for a call of [`Session::handle_alarm`](crate::Session::handle_alarm) at `time`. Only
    /// the earliest time that was asked for is kept, so that call must ask again for later ones.
    pub fn set_alarm(&mut self, time: Instant) {
        self.alarm = Some(self.alarm.map_or(time, |earlier| earlier.min(time)));
    }

    /// Gives the core a command. A `quiet` one is answered only if it goes wrong.
    #[inline(always)]
    pub fn request(&mut self, lane: LaneId, command: Command, token: Token, quiet: bool) {
        self.requests.push_back(Request { lane, command, token, quiet });
    }

    #[inline]
    pub fn ask(&mut self, lane: LaneId, command: Command, token: Token) {
        self.request(lane, command, token, false);
    }

    #[inline]
    pub fn tell(&mut self, lane: LaneId, command: Command, token: Token) {
        self.request(lane, command, token, true);
    }

    /// Takes no more input, and gives `token` back when all earlier commands are answered. This is
    /// how a session ends without losing what its client sent first.
    pub fn wind_down(&mut self, lane: LaneId, token: Token) {
        self.ask(lane, Command::Barrier, token);
        self.pause();
    }

    /// Holds back input until [`Self::resume`], for when its meaning depends on an answer.
    pub fn pause(&mut self) {
        self.is_paused = true;
    }

    pub fn resume(&mut self) {
        self.is_paused = false;
    }

    /// Ends a frame of a text protocol. Over WebSocket it becomes one message, which is a text
    /// message if the frame is UTF-8.
    #[inline]
    pub fn end_text_frame(&mut self) {
        if let Some(ends) = &mut self.text_frames {
            ends.push(self.wire.len());
        }
    }

    pub fn set_heartbeat(&mut self, heartbeat: Heartbeat) {
        self.heartbeat = heartbeat;
    }

    /// Closes the connection, as the client asked. What is on the wire is sent first, but after
    /// the core has let go of all that the client had.
    pub fn close(&mut self) {
        self.end(Ending::Requested);
    }

    /// Like [`Self::close`], but gives the client a moment to hang up first.
    pub fn await_hang_up(&mut self) {
        self.end(Ending::Agreed);
    }

    /// Like [`Self::close`], with a reason for the log.
    pub fn fail(&mut self, reason: impl Display) {
        self.end(Ending::Failed(reason.to_string().into()));
    }

    pub(crate) fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert_with(|| ending.into());
    }

    /// After a panic, when the wire may end in half a frame.
    pub(crate) fn abandon(&mut self) {
        self.discard_wire();
        self.end(Ending::Panicked);
    }

    pub(crate) fn discard_wire(&mut self) {
        self.wire.clear();
        self.text_frames.iter_mut().for_each(|ends| ends.clear());
    }

    pub(crate) fn takes_input(&self) -> bool {
        !self.is_paused && self.ending.is_none()
    }
}
