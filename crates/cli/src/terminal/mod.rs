//! All that is shown or asked. No name or payload reaches a terminal but through [`printable`].

mod escape;
pub(crate) mod progress;
pub(crate) mod prompt;
pub(crate) mod table;

use std::io::{self, BufWriter, IsTerminal, Write};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

pub(crate) use self::escape::{json_line, printable, printable_body};
use crate::failure::{Failure, Result};

/// The lines must be printable already.
pub(crate) fn print_lines(lines: impl IntoIterator<Item: AsRef<str>>) -> Result {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = lines.into_iter().try_for_each(|line| writeln!(out, "{}", line.as_ref()));
    written.and_then(|()| out.flush()).map_err(Failure::unwritable)
}

pub(crate) fn print_text(text: &str) -> Result {
    print_lines([printable(text)])
}

pub(crate) fn print_json(json: &str) -> Result {
    print_lines([json_line(json)])
}

pub(crate) fn print_bytes(bytes: &[u8]) -> Result {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(Failure::unwritable)
}

/// On stderr, since it is no part of the result.
pub(crate) fn note(text: &str) {
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

/// A note that only a person needs.
pub(crate) fn hint(text: &str) {
    if io::stderr().is_terminal() {
        note(text);
    }
}

/// Returns `true` once stdout is a pipe that nobody reads, and `false` if that cannot be told.
pub(crate) fn wait_for_reader_to_leave() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    retry_on_intr(|| poll(&mut watched, None)).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// As in "1 message" and "2 messages".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
