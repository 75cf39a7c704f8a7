//! Puts messages into the log and into queues, for a client or for the timekeeper.

mod abroad;
mod forward;
mod group;
mod journal;
mod replay;
mod screen;
mod witness;

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use self::abroad::Abroad;
pub(crate) use self::forward::release;
pub(crate) use self::group::{Consignment, check_room};
pub(crate) use self::journal::{Journal, Reading};
pub(crate) use self::replay::{DISK_PAUSE_MS, Progress, Replaying};
pub(crate) use self::screen::has_seen;
use crate::cluster::{Home, Matter};
use crate::mailbox::Mailbox;
use crate::queue::{Admission, Arrival, Fallout, Place, Queue};
use crate::storage::{Placement, Record, Sequence, Store};
use crate::tap::{Passing, Tap};
use crate::topology::{Effect, Target, Topology};
use crate::vhost::Vhost;
use crate::{Broker, Change, Error, Marks, Message, Mishap, TopologyChange};

/// The work after which a courier lets go of its thread and of the vhost's read lock, counted in
/// steps of routing and messages put into queues. It keeps a wide fan-out or a costly match from
/// holding up others.
const WORK_PER_TURN: usize = 32 * 1024;

type Placements = SmallVec<[Placement; 2]>;

pub(crate) struct Courier {
    pub(crate) journal: Journal,
    pub(crate) fallout: Fallout,
    /// How much has been done in this turn.
    pub(crate) work: usize,
    /// The one that it works for, if any.
    client: Option<Arc<Mailbox>>,
    /// Its journal is for the queues of this home only.
    pub(crate) home: Home,
    /// `None` for a single broker.
    pub(crate) abroad: Option<Box<Abroad>>,
}

/// What became of a message. Of several queues' answers, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Posted {
    Nowhere,
    Taken,
    Refused,
}

impl Courier {
    pub(crate) fn new(store: Arc<dyn Store>, client: Option<Arc<Mailbox>>) -> Self {
        let (fallout, work, home, abroad) = Default::default();
        Self { journal: Journal::new(store), fallout, work, client, home, abroad }
    }

    pub(crate) fn start_turn(&mut self) {
        self.work = 0;
    }

    #[inline]
    pub(crate) fn is_turn_over(&self) -> bool {
        self.work >= WORK_PER_TURN
    }

    pub(crate) fn end_turn(&mut self) {
        self.journal.flush();
        drop(mem::take(&mut self.fallout.wakeups));
    }

    /// For one that has no turns. Leaves the rest to the timekeeper, and ends when all is stored.
    pub(crate) async fn settle(&mut self) -> Result<(), Error> {
        self.journal.flush();
        drop(mem::take(&mut self.fallout));
        let latest = self.journal.latest();
        poll_fn(|cx| self.journal.poll_safe(latest, cx.waker())).await?;
        match self.take_errand() {
            Some(errand) => errand.decisions().await.map(drop),
            None => Ok(()),
        }
    }

    /// Makes a change, and holds back acknowledgements until it is safe. `follow` sees the changed
    /// topology before anybody else does. In a cluster the change is only proposed.
    pub(crate) fn change(
        &mut self,
        broker: &Broker,
        vhost: &Vhost,
        change: TopologyChange,
        follow: impl FnOnce(&Topology, &mut Self),
    ) -> Result<Effect, Error> {
        let effect = vhost.topology.read().admit(&change)?;
        let change = Change::Topology { vhost: vhost.name.clone(), change };
        if self.abroad.is_some() {
            self.propose(Some(Matter::Change(change)));
            return Ok(effect);
        }
        let is_saved = effect != Effect::None && broker.apply_and(change, |it| follow(it, self))?;
        // A change that has no effect may repeat one that is not stored yet.
        if is_saved || effect != Effect::Transient {
            let receipt = broker.last_edit();
            self.journal.promise(receipt.ticket);
            self.journal.heed_congestion(receipt);
        }
        Ok(effect)
    }

    /// For messages that are all persistent or all not, and go to the same queues, which need no
    /// order. Each queue is locked once. `posted` gets the outcome of each message.
    #[inline]
    pub(crate) fn post(
        &mut self,
        topology: &Topology,
        messages: &[Arc<Message>],
        (targets, taps): (&[Target<'_>], &[Arc<Tap>]),
        posted: &mut [Posted],
    ) {
        let queues = targets.iter().map(|target| target.queue);
        let here = self
            .abroad
            .is_some()
            .then(|| self.send_convoy(topology.vhost(), messages, targets, posted));
        let targets = here.as_deref().unwrap_or(targets).iter().map(|it| (it.queue, &it.marks));
        let keeps = |queue: &Queue| queue.keeps(&messages[0]);
        let keepers = targets.clone().filter(|(queue, _)| keeps(queue));
        let has_keepers = keepers.clone().next().is_some();
        let first = has_keepers.then(|| self.log(messages, |_| keepers.clone()));
        let first_for = |queue: &Queue| first.filter(|_| keeps(queue));
        self.enqueue(messages, targets.clone(), first_for, Admission::Asked, posted);
        self.witness(
            (topology, taps),
            Passing { messages, posted, queues, is_retained: false },
            true,
        );
    }

    /// Logs each message once, for all the queues that `targets_of` has for its place. There must be
    /// some. Returns the number of the first.
    fn log<'q, T: Iterator<Item = (&'q Arc<Queue>, &'q Marks)>>(
        &mut self,
        messages: &[Arc<Message>],
        targets_of: impl Fn(usize) -> T,
    ) -> Sequence {
        let placements =
            messages.iter().enumerate().map(|(index, it)| place(it, targets_of(index)));
        let placements: SmallVec<[_; 1]> = placements.collect();
        let records: SmallVec<[_; 1]> = messages
            .iter()
            .zip(&placements)
            .map(|(it, places)| Record::Added(it, places))
            .collect();
        let receipt = self.journal.append_each(&records);
        self.journal.heed_congestion(receipt);
        if placements[0][0].lasts {
            self.journal.promise(receipt.ticket);
        }
        receipt.first
    }

    /// `first_for` says where the log has the messages for a queue.
    #[inline]
    fn enqueue<'q>(
        &mut self,
        messages: &[Arc<Message>],
        targets: impl Iterator<Item = (&'q Arc<Queue>, &'q Marks)>,
        first_for: impl Fn(&Queue) -> Option<Sequence>,
        admission: Admission,
        posted: &mut [Posted],
    ) {
        let mut unlogged = vec![];
        for target in targets {
            let done = self.offer(messages, target, first_for(target.0), admission, posted);
            if done < messages.len() {
                unlogged.push((target, done));
            }
        }
        let Some(start) = unlogged.iter().map(|&(_, done)| done).min() else { return };
        let wanting =
            |index| unlogged.iter().filter(move |it| it.1 <= start + index).map(|it| it.0);
        let first = self.log(&messages[start..], wanting);
        for &(target, done) in &unlogged {
            let first = Some(first + (done - start) as u64);
            self.offer(&messages[done..], target, first, admission, &mut posted[done..]);
        }
    }

    /// Returns how many messages the queue has dealt with. It wants the others logged first.
    #[inline]
    fn offer(
        &mut self,
        messages: &[Arc<Message>],
        (queue, marks): (&Arc<Queue>, &Marks),
        first: Option<Sequence>,
        admission: Admission,
        posted: &mut [Posted],
    ) -> usize {
        let note_taken = |posted: &mut [Posted]| {
            posted.iter_mut().for_each(|it| *it = Posted::Taken.max(*it));
        };
        let mut done = 0;
        for (index, arrival) in
            queue.enqueue((messages, marks), first, admission, &mut self.fallout)
        {
            note_taken(&mut posted[done..index]);
            if arrival == Arrival::Unlogged {
                return index;
            }
            let (message, stored) = (&messages[index], first.map(|first| first + index as u64));
            self.forget_key(queue, message);
            if arrival != Arrival::DeadLettered {
                let place = Place::new(queue, &queue.declared, message, Marks::default(), stored);
                self.journal.note_removed(queue, &place);
            }
            if arrival != Arrival::Closed {
                posted[index] = Posted::Refused;
                queue.note_mishaps([self.case(Mishap::QueueFull, message)]);
            }
            done = index + 1;
        }
        note_taken(&mut posted[done..]);
        messages.len()
    }
}

#[inline]
fn place<'q>(
    message: &Message,
    targets: impl Iterator<Item = (&'q Arc<Queue>, &'q Marks)>,
) -> Placements {
    targets.map(|(queue, marks)| queue.placement(message, marks)).collect()
}
