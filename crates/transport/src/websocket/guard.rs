//! Keeps what a WebSocket costs to the bytes that have come, within a limit that can change.
//!
//! tokio-tungstenite fixes its own limit at the start, holds a fragmented message to it only as the
//! fragments complete, and allocates for good whatever length a frame declares. This sits
//! underneath, reads the frame headers as they pass, and cuts long frames into fragments.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::Cause;

const HEADER_BYTES_MAX: usize = 14;
/// A multiple of the mask's length, so that each fragment can have its frame's mask.
const FRAGMENT_BYTES_MAX: u64 = 16 * 1024;
/// What one counts as, so that no message is endless.
const EMPTY_FRAGMENT_BYTES: u64 = 1024;

pub(super) struct SizeGuard<T> {
    pub(super) stream: T,
    pub(super) bytes_max: usize,
    /// Set by each read.
    pub(super) has_progressed: bool,
    /// For the layer above.
    output: BytesMut,
    /// The start of a header that a read cut through.
    header: Vec<u8>,
    fragment_left: u64,
    /// What follows that fragment in its frame.
    rest_of_frame: Option<(FrameHeader, u64)>,
    /// The size of the last message, as its frames have declared it so far.
    message_bytes: u64,
    frame_bytes: u64,
}

impl<T> SizeGuard<T> {
    pub(super) fn new(stream: T, bytes_max: usize) -> Self {
        Self {
            stream,
            bytes_max,
            has_progressed: false,
            output: BytesMut::new(),
            header: vec![],
            fragment_left: 0,
            rest_of_frame: None,
            message_bytes: 0,
            frame_bytes: 0,
        }
    }

    pub(super) fn check(&self) -> Result<(), Cause> {
        let (size, max) = (self.message_bytes.max(self.frame_bytes), self.bytes_max);
        if size > max as u64 { Err(Cause::TooLarge { size, max }) } else { Ok(()) }
    }

    pub(super) fn scan(&mut self, mut bytes: &[u8]) {
        self.output.reserve(bytes.len() + HEADER_BYTES_MAX);
        while !bytes.is_empty() {
            if self.fragment_left > 0 {
                let payload;
                (payload, bytes) =
                    bytes.split_at(self.fragment_left.min(bytes.len() as u64) as usize);
                self.output.extend_from_slice(payload);
                self.fragment_left -= payload.len() as u64;
            } else if let Some((header, length)) = self.rest_of_frame.take() {
                self.start_fragment(header, length);
            } else {
                bytes = &bytes[self.read_header(bytes)..];
            }
        }
    }

    /// Returns how many of the bytes it has taken.
    fn read_header(&mut self, bytes: &[u8]) -> usize {
        let kept = self.header.len();
        self.header.extend(bytes.iter().take(HEADER_BYTES_MAX - kept));
        let mut cursor = Cursor::new(&self.header);
        match FrameHeader::parse(&mut cursor) {
            Ok(None) => self.header.len() - kept,
            Ok(Some((header, length))) => {
                let taken = cursor.position() as usize - kept;
                self.header.clear();
                self.frame_bytes = length;
                self.message_bytes = match header.opcode {
                    OpCode::Data(Data::Continue) if length == 0 && !header.is_final => {
                        self.message_bytes.saturating_add(EMPTY_FRAGMENT_BYTES)
                    }
                    OpCode::Data(Data::Continue) => self.message_bytes.saturating_add(length),
                    OpCode::Data(_) => length,
                    OpCode::Control(_) => self.message_bytes,
                };
                self.start_fragment(header, length);
                taken
            }
            // It is for the layer above to report, and then nothing more is read.
            Err(_) => {
                self.output.extend_from_slice(&self.header[..kept]);
                self.fragment_left = u64::MAX;
                0
            }
        }
    }

    fn start_fragment(&mut self, mut header: FrameHeader, length: u64) {
        self.fragment_left = length.min(FRAGMENT_BYTES_MAX);
        if length > FRAGMENT_BYTES_MAX {
            let next = FrameHeader { opcode: OpCode::Data(Data::Continue), ..header.clone() };
            self.rest_of_frame = Some((next, length - FRAGMENT_BYTES_MAX));
            header.is_final = false;
        }
        let written = header.format(self.fragment_left, &mut (&mut self.output).writer());
        written.expect("the buffer grows");
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for SizeGuard<T> {
    /// The layer above reads only when it has handed on every whole message. So a login that is
    /// followed at once by a large message has raised the limit by the time that it is checked.
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.output.is_empty() {
            self.check().map_err(io::Error::other)?;
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            if buffer.filled().len() == before {
                return Poll::Ready(Ok(()));
            }
            self.scan(&buffer.filled()[before..]);
            buffer.set_filled(before);
            self.has_progressed = true;
        }
        let count = self.output.len().min(buffer.remaining());
        buffer.put_slice(&self.output[..count]);
        self.output.advance(count);
        if self.output.is_empty() {
            self.output = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for SizeGuard<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::{Role, WebSocket};
    use tokio_tungstenite::tungstenite::{Error, Message};

    use super::*;

    /// A masked frame whose payload is zeros.
    fn frame(first_byte: u8, length: u16) -> Vec<u8> {
        let header = [&[first_byte, 0x80 | 126][..], &length.to_be_bytes(), &[0; 4]].concat();
        [header, vec![0; length.into()]].concat()
    }

    #[test]
    fn fragments_add_up_across_pings_wherever_reads_end() {
        let ping = vec![0x89, 0x80, 0, 0, 0, 0];
        let within = [frame(0x82, 300), frame(0x02, 150), ping, frame(0x00, 150)].concat();
        let one_more = &frame(0x80, 200)[..8];
        for read_size in 1..within.len() {
            let mut guard = SizeGuard::new((), 300);
            for read in within.chunks(read_size) {
                guard.scan(read);
                assert_eq!(guard.check(), Ok(()));
            }
            one_more.chunks(read_size).for_each(|read| guard.scan(read));
            assert_eq!(guard.check(), Err(Cause::TooLarge { size: 500, max: 300 }));
        }
    }

    fn read_all(bytes: &[u8]) -> (Vec<Message>, Error) {
        let mut socket =
            WebSocket::from_raw_socket(Cursor::new(bytes.to_vec()), Role::Server, None);
        let mut messages = vec![];
        loop {
            match socket.read() {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, error),
            }
        }
    }

    #[test]
    fn messages_and_faults_come_out_as_they_went_in_wherever_reads_end() {
        let edge = FRAGMENT_BYTES_MAX as usize;
        let binary = |size| Message::binary(Vec::from_iter((0..size).map(|it| (it % 251) as u8)));
        let mut messages =
            Vec::from([0, 1, edge - 1, edge, edge + 1, 2 * edge, 70_000].map(binary));
        messages.push(Message::text("€".repeat(edge)));
        let mut client = WebSocket::from_raw_socket(Cursor::new(vec![]), Role::Client, None);
        messages.iter().for_each(|message| client.send(message.clone()).unwrap());
        let reserved_opcode = frame(0x83, 200);
        let wire = [client.into_inner().into_inner(), reserved_opcode].concat();
        for read_size in [1, 2, 3, 13, 14, 15, 8192, edge, wire.len()] {
            let mut guard = SizeGuard::new((), usize::MAX);
            wire.chunks(read_size).for_each(|read| guard.scan(read));
            let (read, fault) = read_all(&guard.output);
            assert!(read == messages, "in reads of {read_size}");
            assert_eq!(fault.to_string(), read_all(&wire).1.to_string());
        }
    }

    #[test]
    fn the_layer_above_sees_no_long_frame() {
        let mut guard = SizeGuard::new((), usize::MAX);
        guard.scan(&[&[0x82, 0xFF][..], &(1_u64 << 40).to_be_bytes(), &[0; 4]].concat());
        let (header, length) =
            FrameHeader::parse(&mut Cursor::new(&guard.output)).unwrap().unwrap();
        assert_eq!((header.is_final, length), (false, FRAGMENT_BYTES_MAX));
    }
}
