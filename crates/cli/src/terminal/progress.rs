//! A spinner on stderr, for work that turns out to be long.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::ProgressBar;

/// Also the wait before the first, so that quick work shows nothing.
const TIME_BETWEEN_FRAMES: Duration = Duration::from_millis(250);

/// `describe` is called for each frame, and so only if stderr is a terminal.
pub(crate) fn during<T>(work: impl FnOnce() -> T, describe: impl Fn() -> String + Send) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    thread::scope(|scope| {
        let (_dropped_when_done, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            let spinner = ProgressBar::new_spinner();
            while done.recv_timeout(TIME_BETWEEN_FRAMES) == Err(RecvTimeoutError::Timeout) {
                spinner.set_message(describe());
            }
            spinner.finish_and_clear();
        });
        work()
    })
}
