//! A limit on the size of WebSocket messages that can change while the connection is open.
//!
//! tokio-tungstenite fixes its own limit at the start, and holds a fragmented message to it only as
//! the fragments complete. This sits underneath, and reads the frame headers as they pass.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::Cause;

const HEADER_BYTES_MAX: usize = 14;

pub(super) struct SizeGuard<T> {
    pub(super) stream: T,
    pub(super) bytes_max: usize,
    /// Set by each read.
    pub(super) has_progressed: bool,
    /// The start of a header that a read cut through.
    header: Vec<u8>,
    payload_left: u64,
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
            header: vec![],
            payload_left: 0,
            message_bytes: 0,
            frame_bytes: 0,
        }
    }

    pub(super) fn check(&self) -> Result<(), Cause> {
        let (size, max) = (self.message_bytes.max(self.frame_bytes), self.bytes_max);
        if size > max as u64 { Err(Cause::TooLarge { size, max }) } else { Ok(()) }
    }

    pub(super) fn scan(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.payload_left.min(bytes.len() as u64);
            self.payload_left -= skipped;
            bytes = &bytes[skipped as usize..];
            if bytes.is_empty() {
                return;
            }
            let kept = self.header.len();
            self.header.extend(bytes.iter().take(HEADER_BYTES_MAX - kept));
            let mut cursor = Cursor::new(&self.header);
            // A bad header is for the layer above to report, and then nothing more is read.
            let Ok(Some((header, length))) = FrameHeader::parse(&mut cursor) else { return };
            bytes = &bytes[cursor.position() as usize - kept..];
            self.header.clear();
            (self.payload_left, self.frame_bytes) = (length, length);
            self.message_bytes = match header.opcode {
                OpCode::Data(Data::Continue) => self.message_bytes.saturating_add(length),
                OpCode::Data(_) => length,
                OpCode::Control(_) => self.message_bytes,
            };
        }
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
        self.check().map_err(io::Error::other)?;
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.scan(&buffer.filled()[before..]);
        self.has_progressed = true;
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
}
