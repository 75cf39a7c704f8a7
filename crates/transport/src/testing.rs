//! For the adapters' tests: a session on a real core with no socket, and the captured fixtures.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use warren_core::{Broker, Client, Peer};

use crate::session::Adapter;
use crate::{Output, Session};

/// Stands in for the driver. Everything happens within the call that causes it.
pub struct Harness<S: Session> {
    adapter: Adapter<S>,
    client: Option<Client<S::Token>>,
    input: Vec<u8>,
}

impl<S: Session> Harness<S> {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            adapter: Adapter::new(broker.limits(), Output::new(false)),
            client: Some(Client::new(Arc::clone(broker), true)),
            input: vec![],
        }
    }

    /// Gives the session bytes from its client, and returns all that it writes.
    pub fn send(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.input.extend_from_slice(bytes);
        self.receive()
    }

    /// Returns all that the session has to write.
    pub fn receive(&mut self) -> Vec<u8> {
        let mut written = vec![];
        while let Some(client) = &mut self.client {
            if !self.input.is_empty() {
                self.input.drain(..self.adapter.handle_bytes(&self.input));
            }
            let was_paused = self.adapter.out.is_paused;
            client.advance(&mut self.adapter, Waker::noop());
            self.adapter.session.end_batch(&mut self.adapter.out);
            written.extend_from_slice(&self.adapter.out.wire.split());
            client.note_flushed();
            let is_resumed = was_paused && !self.adapter.out.is_paused;
            if !self.adapter.is_open() {
                self.client = None;
            } else if client.park(&mut self.adapter, Waker::noop()) && !is_resumed {
                break;
            }
        }
        written
    }

    pub fn is_open(&self) -> bool {
        self.client.is_some()
    }
}

/// What a real client sent on one connection, from `proto-fixtures`.
pub struct Fixture {
    pub name: String,
    pub bytes: Vec<u8>,
    decoded_path: std::path::PathBuf,
}

impl Fixture {
    /// Every capture in `folder`.
    pub fn all(folder: impl AsRef<Path>) -> Vec<Self> {
        let entries = fs::read_dir(folder).expect("the folder of fixtures exists");
        let paths = entries.map(|entry| entry.expect("the folder can be listed").path());
        let fixtures: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|it| it == "bin" || it == "jsonl"))
            .map(|path| Self {
                name: path.file_name().unwrap_or_default().to_string_lossy().into(),
                bytes: fs::read(&path).expect("a fixture can be read"),
                decoded_path: path.with_extension("txt"),
            })
            .collect();
        assert!(!fixtures.is_empty(), "the folder has captures");
        fixtures
    }

    /// Decodes the capture whole, compares the result with the `.txt` file beside it, and then
    /// decodes it again cut in two at every offset. `UPDATE_FIXTURES=1` writes that file first.
    ///
    /// A decoder describes the frame at the start of its input and gives its length, or `None` if
    /// the frame is not all there.
    pub fn check_decoding<D>(&self, new_decoder: impl Fn() -> D)
    where
        D: FnMut(&[u8]) -> Option<(String, usize)>,
    {
        let decode = |cut: usize| {
            let (mut decoder, mut text, mut at) = (new_decoder(), String::new(), 0);
            for end in [cut, self.bytes.len()] {
                while let Some((frame, length)) = decoder(&self.bytes[at..end]) {
                    if !frame.is_empty() {
                        writeln!(text, "{frame}").expect("a string takes any text");
                    }
                    at += length;
                }
            }
            assert_eq!(at, self.bytes.len(), "{} is not used up when cut at {cut}", self.name);
            text
        };
        let whole = decode(0);
        if std::env::var_os("UPDATE_FIXTURES").is_some() {
            fs::write(&self.decoded_path, &whole).expect("the decoded form can be written");
        }
        let expected = fs::read_to_string(&self.decoded_path).expect("the decoded form exists");
        assert_eq!(whole, expected, "{}", self.name);
        for cut in 1..self.bytes.len() {
            assert_eq!(decode(cut), whole, "{} cut at {cut}", self.name);
        }
    }
}
