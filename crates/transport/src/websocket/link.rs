use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::guard::SizeGuard;
use crate::ending::Ending;
use crate::link::{Link, close_gently};
use crate::output::TextFrames;
use crate::socket::Socket;
use crate::{Cause, LOGIN_BYTES_MAX, tls};

/// Every connection keeps this buffer. The default, 128 KiB, is too much for idle browsers.
const READ_BUFFER_BYTES: usize = 8 * 1024;
/// How much is gathered for one write.
const WRITE_BUFFER_BYTES: usize = 32 * 1024;
/// The write buffer grows to hold a whole frame and never shrinks, so longer messages are sent in
/// fragments.
const FRAME_BYTES_MAX: usize = 256 * 1024;
/// How many pongs a client may leave unread before it is not read itself.
const UNSENT_PONGS_MAX: usize = 1024;
/// What a close frame has room for.
const CLOSE_REASON_BYTES_MAX: usize = 123;

pub(crate) struct WebSocket {
    stream: WebSocketStream<SizeGuard<Socket>>,
    peeked: Option<Bytes>,
    /// Whether the last message was a text message.
    was_text: bool,
    pub(super) takes_text: bool,
    pub(super) close_is_goodbye: bool,
    /// Taken from the session, and not yet given to the stream.
    outgoing: std::vec::IntoIter<Frame>,
    unsent_pongs: usize,
}

impl WebSocket {
    /// `early` is what arrived behind the handshake. No protocol allows more than `bytes_max`.
    pub(super) async fn new(socket: Socket, early: &[u8], bytes_max: usize) -> Self {
        let mut guard = SizeGuard::new(socket, LOGIN_BYTES_MAX);
        guard.scan(early);
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(WRITE_BUFFER_BYTES)
            .max_frame_size(Some(bytes_max))
            .max_message_size(Some(bytes_max));
        let stream = WebSocketStream::from_raw_socket(guard, Role::Server, Some(config)).await;
        Self {
            stream,
            peeked: None,
            was_text: false,
            takes_text: true,
            close_is_goodbye: false,
            outgoing: Default::default(),
            unsent_pongs: 0,
        }
    }

    /// The first byte that is not white space. Its message is still to be read.
    pub(super) async fn peek(&mut self) -> Result<u8, Ending> {
        loop {
            let message = poll_fn(|cx| self.poll_message(cx)).await?;
            if let Some(&first) = message.trim_ascii_start().first() {
                self.peeked = Some(message);
                return Ok(first);
            }
        }
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Ending>> {
        if let Some(message) = self.peeked.take() {
            return Poll::Ready(Ok(message));
        }
        loop {
            if self.unsent_pongs >= UNSENT_PONGS_MAX {
                ready!(self.stream.poll_flush_unpin(cx)).map_err(|_| Ending::Disconnected)?;
                self.unsent_pongs = 0;
            }
            let ending = match ready!(self.stream.poll_next_unpin(cx)) {
                Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                    self.was_text = message.is_text();
                    return Poll::Ready(Ok(message.into_data()));
                }
                Some(Ok(control @ (Message::Ping(_) | Message::Pong(_) | Message::Frame(_)))) => {
                    self.unsent_pongs += usize::from(control.is_ping());
                    // The peer's WebSocket is alive, which says nothing of what runs over it.
                    self.stream.get_mut().has_progressed = false;
                    continue;
                }
                Some(Ok(Message::Close(_))) if self.close_is_goodbye => Ending::Requested,
                Some(Ok(Message::Close(_))) | None => Ending::Disconnected,
                Some(Err(error)) => self.ending_for(error),
            };
            return Poll::Ready(Err(ending));
        }
    }

    fn ending_for(&self, error: Error) -> Ending {
        match (error, self.stream.get_ref().check()) {
            (Error::Io(_) | Error::Capacity(_), Err(too_large)) => too_large.into(),
            (Error::Utf8(_), _) => Ending::NotText,
            (Error::Io(error), _) => tls::ending_for(&error),
            (Error::Protocol(ProtocolError::ResetWithoutClosingHandshake), _) => {
                Ending::Disconnected
            }
            (error, _) => Ending::Garbled(error.to_string().into()),
        }
    }

    fn poll_outgoing(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while self.outgoing.len() > 0 {
            ready!(self.stream.poll_ready_unpin(cx))?;
            if let Some(frame) = self.outgoing.next() {
                self.stream.start_send_unpin(Message::Frame(frame))?;
            }
        }
        self.outgoing = Default::default();
        self.stream.poll_flush_unpin(cx).map_ok(|()| self.unsent_pongs = 0)
    }
}

impl Link for WebSocket {
    const HAS_MESSAGES: bool = true;

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        input: &mut BytesMut,
    ) -> Poll<Result<usize, Ending>> {
        let message = ready!(self.poll_message(cx))?;
        if self.was_text && !self.takes_text {
            return Poll::Ready(Err(Ending::NotBinary));
        }
        input.extend_from_slice(&message);
        Poll::Ready(Ok(message.len()))
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        wire: &mut BytesMut,
        text_frames: &mut TextFrames,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_outgoing(cx)).map_err(io::Error::other)?;
            if wire.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let ends = text_frames.as_mut().map(std::mem::take).unwrap_or_default();
            self.outgoing = into_frames(wire.split().freeze(), &ends).into_iter();
        }
    }

    fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.stream.get_mut().has_progressed)
    }

    fn allow_messages_of(&mut self, bytes_max: usize) {
        self.stream.get_mut().bytes_max = bytes_max;
    }

    async fn close(&mut self, ending: &Ending) {
        let code = match ending {
            Ending::Requested | Ending::Agreed | Ending::Disconnected => CloseCode::Normal,
            Ending::Broker(Cause::ShuttingDown | Cause::Isolated) => CloseCode::Away,
            Ending::Broker(Cause::TooLarge { .. }) => CloseCode::Size,
            Ending::Broker(_) | Ending::Failed(_) | Ending::Idle | Ending::Late(_) => {
                CloseCode::Policy
            }
            Ending::Garbled(_) => CloseCode::Protocol,
            Ending::NotBinary => CloseCode::Unsupported,
            Ending::NotText => CloseCode::Invalid,
            Ending::Panicked => CloseCode::Error,
        };
        let mut reason = ending.to_string();
        reason.truncate(reason.floor_char_boundary(CLOSE_REASON_BYTES_MAX));
        // This fails if the client closed first; flushing then sends the echo of its frame.
        self.stream.close(Some(CloseFrame { code, reason: reason.into() })).await.ok();
        self.stream.flush().await.ok();
        close_gently(&mut self.stream.get_mut().stream).await;
    }
}

/// A message for each text frame, and one for all the bytes of a binary protocol.
fn into_frames(mut wire: Bytes, text_frame_ends: &[usize]) -> Vec<Frame> {
    let mut frames = Vec::with_capacity(text_frame_ends.len() + 1);
    let mut add = |mut message: Bytes, mut kind: Data| {
        while !message.is_empty() {
            let fragment = message.split_to(message.len().min(FRAME_BYTES_MAX));
            frames.push(Frame::message(fragment, OpCode::Data(kind), message.is_empty()));
            kind = Data::Continue;
        }
    };
    let mut start = 0;
    for &end in text_frame_ends {
        let message = wire.split_to(end - start);
        let kind = if str::from_utf8(&message).is_ok() { Data::Text } else { Data::Binary };
        add(message, kind);
        start = end;
    }
    add(wire, Data::Binary);
    frames
}
