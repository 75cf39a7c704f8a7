//! The one way in which other threads reach a client.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use thin_vec::ThinVec;

use crate::Eviction;
use crate::cluster::{Home, News};
use crate::profile::Profile;
use crate::queue::Entry;
use crate::storage::Loaded;

/// How many bytes of deliveries may be on their way to one client's socket. The rest wait in their
/// queues. One message may overshoot, so that no message is too large to fit.
pub(crate) const OUTBOX_BYTES_MAX: usize = 256 * 1024;

/// Names a consumer within its client.
pub(crate) type ConsumerKey = usize;

#[derive(Debug)]
pub(crate) enum Letter {
    Delivery {
        consumer: ConsumerKey,
        entry: Entry,
        needs_ack: bool,
    },
    /// The queue passed the consumer over for lack of credit that it shares with others, and will
    /// go on doing so until it is resumed.
    Stalled(ConsumerKey),
    /// The last letter for this consumer.
    QueueDeleted(ConsumerKey),
    /// Something that the client was waiting for has ended.
    Finished,
    /// Messages that the client asked the log for.
    Loaded(Vec<Loaded>),
    /// A delivery may have gone unsettled for too long, or a token have expired.
    Alarm,
    NewRights,
    /// From its agent at this home, in this epoch.
    Abroad(Box<(Home, u64, News)>),
    Evicted(Eviction),
}

/// Its lock is taken last: nothing else is locked or woken while it is held.
#[derive(Debug)]
pub(crate) struct Mailbox {
    state: Mutex<State>,
    pub(crate) profile: Profile,
}

#[derive(Debug, Default)]
struct State {
    letters: Vec<Letter>,
    /// The size of the deliveries among the letters.
    waiting_bytes: usize,
    /// The size of those that the client has taken but not yet written.
    taken_bytes: usize,
    /// How many letters the client last found. The next batch is likely to be as large.
    last_count: usize,
    /// Taken by the first letter, so a batch wakes the client once.
    waker: Option<Waker>,
}

impl State {
    #[inline]
    fn has_room(&self) -> bool {
        self.waiting_bytes + self.taken_bytes < OUTBOX_BYTES_MAX
    }

    #[inline(always)]
    fn push(&mut self, letter: Letter, wakeups: &mut Wakeups) {
        if self.letters.is_empty() {
            self.letters.reserve_exact(self.last_count);
            wakeups.extend(self.waker.take());
        }
        self.letters.push(letter);
    }
}

/// A mailbox that stays locked for a run of deliveries.
pub(crate) struct Opened<'a>(MutexGuard<'a, State>, &'a mut Wakeups);

impl Opened<'_> {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.0.has_room()
    }

    #[inline]
    pub(crate) fn deliver(&mut self, consumer: ConsumerKey, entry: Entry, needs_ack: bool) {
        self.0.waiting_bytes += entry.message.size();
        self.post(Letter::Delivery { consumer, entry, needs_ack });
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, letter: Letter) {
        self.0.push(letter, self.1);
    }
}

impl Mailbox {
    pub(crate) fn new(profile: Profile) -> Self {
        Self { state: Mutex::default(), profile }
    }

    pub(crate) fn evict(&self, eviction: Eviction, wakeups: &mut Wakeups) {
        self.post(Letter::Evicted(eviction), wakeups);
    }

    /// The client looks at its rights again before it next delivers or runs anything.
    pub(crate) fn note_new_rights(&self, wakeups: &mut Wakeups) {
        self.profile.has_stale_rights.store(true, SeqCst);
        self.post(Letter::NewRights, wakeups);
    }

    pub(crate) fn post(&self, letter: Letter, wakeups: &mut Wakeups) {
        self.state.lock().push(letter, wakeups);
    }

    #[inline]
    pub(crate) fn open<'a>(&'a self, wakeups: &'a mut Wakeups) -> Opened<'a> {
        Opened(self.state.lock(), wakeups)
    }

    /// Moves all letters to the end of `letters`, and returns the size of their messages. The
    /// client is not woken again until it calls [`Self::park`].
    pub(crate) fn collect(&self, letters: &mut VecDeque<Letter>) -> usize {
        let mut state = self.state.lock();
        let (arrived, bytes) = (mem::take(&mut state.letters), mem::take(&mut state.waiting_bytes));
        state.taken_bytes += bytes;
        state.waker = None;
        if !arrived.is_empty() {
            state.last_count = arrived.len();
        }
        drop(state);
        if letters.is_empty() {
            *letters = arrived.into();
        } else {
            letters.extend(arrived);
        }
        bytes
    }

    /// Asks to be woken by the next letter. Returns false if there is one already.
    pub(crate) fn park(&self, waker: &Waker) -> bool {
        let mut state = self.state.lock();
        if state.letters.is_empty() {
            state.waker = Some(waker.clone());
        }
        state.letters.is_empty()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.state.lock().has_room()
    }

    /// For a delivery that did not come as a letter.
    pub(crate) fn take_room(&self, bytes: usize) {
        self.state.lock().taken_bytes += bytes;
    }

    /// Notes that all that was collected has been written.
    pub(crate) fn release_room(&self) {
        self.state.lock().taken_bytes = 0;
    }
}

/// Clients that got mail. They are woken when this is dropped: after the locks are released, and
/// after the whole batch is in their mailboxes.
#[derive(Debug, Default)]
pub(crate) struct Wakeups(ThinVec<Waker>);

impl Wakeups {
    #[inline]
    pub(crate) fn extend(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.0.push(waker);
        }
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
