//! Checksummed frames: a length, the body's checksum, the header's checksum, and the body.
//!
//! The header's checksum also covers the frame's place. So a frame is valid only where it was
//! written, and the next one after damage can be found without being fooled by a message's body.

use std::io;
use std::ops::Range;

use crc32c::crc32c;

use crate::disk::File;

const HEADER_BYTES: usize = 12;
const READ_BYTES: usize = 256 * 1024;

/// Appends a frame that [`stamp`] is still to finish.
#[inline]
pub(crate) fn push(buffer: &mut Vec<u8>, write_body: impl FnOnce(&mut Vec<u8>)) {
    let start = buffer.len();
    buffer.extend_from_slice(&[0; HEADER_BYTES]);
    write_body(buffer);
    let len = u32::try_from(buffer.len() - start - HEADER_BYTES).expect("a body is under 4 GiB");
    buffer[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

/// Fills in the checksums of frames that go to `offset` in the file with this number.
pub(crate) fn stamp(mut frames: &mut [u8], file_number: u64, mut offset: u64) {
    while let Some((header, rest)) = frames.split_first_chunk_mut::<HEADER_BYTES>() {
        let (body, rest) = rest.split_at_mut(word(header, 0) as usize);
        header[4..8].copy_from_slice(&crc32c(body).to_le_bytes());
        let checksum = header_checksum(header, file_number, offset);
        header[8..].copy_from_slice(&checksum.to_le_bytes());
        offset += (HEADER_BYTES + body.len()) as u64;
        frames = rest;
    }
}

/// The places and bodies of frames that [`push`] has made.
pub(crate) fn unstamped(frames: &[u8]) -> impl Iterator<Item = (Range<u64>, &[u8])> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, (header, rest)) = (end, frames[end..].split_at_checked(HEADER_BYTES)?);
        let body = rest.get(..word(header, 0) as usize)?;
        end += HEADER_BYTES + body.len();
        Some((start as u64..end as u64, body))
    })
}

#[inline]
fn word(header: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(header.as_chunks().0[index])
}

#[inline]
fn header_checksum(header: &[u8], file_number: u64, offset: u64) -> u32 {
    let mut covered = [0; 24];
    covered[..8].copy_from_slice(&header[..8]);
    covered[8..16].copy_from_slice(&file_number.to_le_bytes());
    covered[16..].copy_from_slice(&offset.to_le_bytes());
    crc32c(&covered)
}

/// A stretch of a file, with its body if it is a whole frame.
pub(crate) type Stretch<'a> = (Range<u64>, Option<&'a [u8]>);

/// Reads the frames of a file in order.
pub(crate) struct Scanner {
    file: Box<dyn File>,
    file_number: u64,
    file_len: u64,
    unread: Range<u64>,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl Scanner {
    pub(crate) fn new(file: Box<dyn File>, file_number: u64) -> io::Result<Self> {
        let file_len = file.len()?;
        Ok(Self {
            file,
            file_number,
            file_len,
            unread: 0..file_len,
            buffer: vec![],
            buffer_offset: 0,
        })
    }

    pub(crate) fn file_len(&self) -> u64 {
        self.file_len
    }

    /// Goes on with as much of this range as the file has.
    pub(crate) fn seek(&mut self, range: Range<u64>) {
        self.unread = range.start..range.end.min(self.file_len);
    }

    #[inline]
    pub(crate) fn next(&mut self) -> io::Result<Option<Stretch<'_>>> {
        let start = self.unread.start;
        if self.unread.is_empty() {
            return Ok(None);
        }
        let Some((len, checksum)) = self.header()? else {
            while !self.unread.is_empty() && self.header()?.is_none() {
                self.unread.start += 1;
            }
            return Ok(Some((start..self.unread.start, None)));
        };
        let end = start + (HEADER_BYTES + len) as u64;
        self.unread.start = end;
        let body = self.bytes_at(start + HEADER_BYTES as u64, len)?;
        Ok(Some((start..end, (crc32c(body) == checksum).then_some(body))))
    }

    /// The length and checksum of the body, if a frame starts here and fits.
    #[inline]
    fn header(&mut self) -> io::Result<Option<(usize, u32)>> {
        let (Range { start, end }, file_number) = (self.unread.clone(), self.file_number);
        let Some(room) = (end - start).checked_sub(HEADER_BYTES as u64) else { return Ok(None) };
        let header = self.bytes_at(start, HEADER_BYTES)?;
        let is_valid = (1..=room).contains(&word(header, 0).into())
            && word(header, 2) == header_checksum(header, file_number, start);
        Ok(is_valid.then(|| (word(header, 0) as usize, word(header, 1))))
    }

    #[inline]
    fn bytes_at(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        let buffer_end = self.buffer_offset + self.buffer.len() as u64;
        if offset < self.buffer_offset || offset + len as u64 > buffer_end {
            let ahead = (self.unread.end - offset).min(READ_BYTES as u64) as usize;
            self.buffer.resize(len.max(ahead), 0);
            self.buffer_offset = offset;
            self.file.read_at(&mut self.buffer, offset).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(&self.buffer[(offset - self.buffer_offset) as usize..][..len])
    }
}
