//! A client's session, from its opening to the client's end.

use std::sync::Arc;

use thin_vec::ThinVec;

use super::flight::Flights;
use super::{Role, State, Step};
use crate::queue::Queue;
use crate::session::{Registrar, Session, Testament};
use crate::storage::Note;
use crate::{
    AckMode, Action, Answer, Assurance, Command, Consume, Error, Identity, LaneId, Name,
    OpenSession, QueueSpec, TOPIC_EXCHANGE, TopologyChange, Will,
};

/// A session while it has a client.
pub(super) struct Attendance {
    pub(super) session: Session,
    /// That of all its consumers and deliveries.
    pub(super) lane: LaneId,
    pub(super) unreleased_max: u16,
    pub(super) flights: Flights,
    /// Until the session is open.
    opening: Option<Box<Opening>>,
    /// So far, of a command that has several parts.
    pub(super) results: ThinVec<Result<bool, Error>>,
}

struct Opening {
    is_resumed: bool,
    was_will_published: bool,
}

impl State {
    /// Runs again when whoever had the name is gone, and in a cluster after each change that it needs.
    pub(super) fn open_session(
        &mut self,
        lane: LaneId,
        mut open: Box<OpenSession>,
    ) -> Result<Step, Error> {
        if self.attendance.is_some() {
            return self.finish_opening(*open);
        }
        let vhost = self.vhost()?;
        // First, so that a client which is refused evicts nobody.
        self.authorise_session(&open)?;
        if self.claim.is_none() {
            if let Some(Will { publish, .. }) = &mut open.will {
                self.prepare(publish, &vhost.topology.read())?;
            }
            if self.is_front() {
                self.claim_in_cluster(&open)?;
            } else {
                vhost.claim(open.name.clone(), &self.mailbox, &mut self.courier.fallout.wakeups)?;
                self.awaited += 1;
            }
            self.claim = Some(open.name.clone());
            return Ok(Step::Again(Command::OpenSession(open)));
        }
        if self.is_front()
            && let Some(step) = self.open_in_cluster(lane, &open)?
        {
            return Ok(step);
        }

        let OpenSession { ref name, starts_anew, expiry_ms, window, unreleased_max, .. } = *open;
        let owner = Arc::clone(self.identity()?);
        let found = Registrar::new(&self.broker, &vhost, &mut self.courier).take(name, starts_anew);
        let is_resumed = found.is_some();
        let will_before = found.as_ref().and_then(|session| session.will.as_ref());
        let was_will_published = will_before.is_some_and(|will| will.is_published);
        let session = found.unwrap_or_else(|| Session::new(name.clone(), Arc::clone(&owner)));
        let session = Session { owner, expiry_ms, left: None, will: None, ..session };
        let flights = Flights::new(window);
        self.attendance = Some(Box::new(Attendance {
            session,
            lane,
            unreleased_max,
            flights,
            opening: Some(Box::new(Opening { is_resumed, was_will_published })),
            results: ThinVec::new(),
        }));
        self.lane(lane).shared_prefetch.set_limit(window.into());
        self.finish_opening(*open)
    }

    fn finish_opening(&mut self, open: OpenSession) -> Result<Step, Error> {
        let OpenSession { starts_anew, expiry_ms, will, .. } = open;
        let opening = self.attendance().opening.as_deref().expect("a client opens one session");
        let &Opening { is_resumed, was_will_published } = opening;
        if self.session().queue.is_none() && expiry_ms > 0 {
            self.open_queue(!starts_anew)?;
        }
        match self.courier.abroad {
            Some(_) => self.restore_shares()?,
            None => {
                self.with_registrar(|it, own| own.shares.iter().try_for_each(|s| it.provide(s)))?
            }
        }
        self.attendance().opening = None;
        let received = self.resume_flights();
        self.hold_numbers();
        self.attach_consumers()?;

        // Last, since a client that is refused has no will.
        let will = will.map(|it| Testament::new(it.publish.message, it.delay_ms, self.client_id()));
        self.session().will = will.map(Box::new);
        if was_will_published {
            self.note_in_session(Note::WillPublished(false));
            self.courier.journal.flush();
        }
        self.save_session()?;
        if is_resumed {
            // What the last client's handshakes changed is to be safe before this one goes on.
            let receipt = self.courier.journal.append(&[]);
            self.courier.journal.promise(receipt.ticket);
        }
        Ok(Step::Answered(Answer::Session { is_resumed, received }))
    }

    /// A session needs no permission until it subscribes, unless it would take up or replace a
    /// queue that is not its user's own.
    fn authorise_session(&mut self, OpenSession { name, .. }: &OpenSession) -> Result<(), Error> {
        let (vhost, user) = (self.vhost()?, self.user());
        let owner = vhost
            .topology
            .read()
            .session(name)
            .map(|spec| Identity { user: spec.user.clone(), scopes: spec.scopes.clone() });
        let has_rights =
            |it: &Identity| !vhost.topology.read().rulebook.grants.rights_of(it).are_none();
        match owner {
            Some(owner) if owner.user == user => Ok(()),
            Some(owner) if has_rights(&owner) => Err(Error::ForeignSession),
            // Before the claim, the queue may be that of this user's last connection.
            _ if self.claim.is_none() || self.any_queue(name).is_err() => Ok(()),
            _ => {
                self.guard(|it| it.queue(Action::Configure, name).and(it.queue(Action::Read, name)))
            }
        }
    }

    pub(super) fn amend_session(
        &mut self,
        expiry_ms: Option<u64>,
        keeps_will: bool,
    ) -> Result<Answer, Error> {
        let session = &mut self.attendance.as_mut().ok_or(Error::NoSession)?.session;
        session.expiry_ms = expiry_ms.unwrap_or(session.expiry_ms);
        session.will.take_if(|_| !keeps_will);
        Ok(Answer::Done)
    }

    /// Gives the session its queue. Another queue of that name must make way, unless the session
    /// `may_adopt` it and it is fit for one.
    pub(super) fn open_queue(&mut self, may_adopt: bool) -> Result<(), Error> {
        let (vhost, lasts) = (self.vhost()?, self.session().expiry_ms > 0);
        let name = self.session().name.clone();
        let is_fit = |queue: &Queue| {
            let is_taken = vhost.topology.read().has_session(&name) || queue.is_ending();
            // The session's bindings bring it topics that only its deliveries are checked for.
            let leaks = self.access.rights.limit_keys(Action::Read, TOPIC_EXCHANGE)
                && (queue.declared.forwards() || queue.figures().consumers > 0);
            may_adopt && !leaks && queue.spec.outlives_restart() && !queue.is_stream() && !is_taken
        };
        let spec = QueueSpec::new(self.courier.next_queue_id(&self.broker), name.clone());
        let owner = (!lasts).then_some(self.id);
        let spec = QueueSpec { durable: lasts, owner, is_of_brief_session: !lasts, ..spec };
        let addition = TopologyChange::AddQueue(spec);
        match self.any_queue(&name) {
            _ if self.has_decided(&addition) => {}
            Ok(queue) if self.courier.is_here(&queue) && is_fit(&queue) => {
                self.session().queue = Some(queue);
                return Ok(());
            }
            Ok(queue) => {
                self.change(queue.spec.removal())?;
            }
            Err(_) => {}
        }
        self.change(addition)?;
        self.session().queue = Some(self.any_queue(&name)?);
        Ok(())
    }

    /// Starts the consumers that the session lacks, unless old deliveries must go out first.
    pub(super) fn attach_consumers(&mut self) -> Result<(), Error> {
        let Attendance { session, lane, flights, .. } = self.attendance();
        if flights.has_resends() {
            return Ok(());
        }
        let own = session.queue.iter().map(|queue| (queue.spec.name.clone(), None));
        let shared = session.shares.iter().map(|it| (it.queue.clone(), Some(it.marks.clone())));
        let (lane, sources): (_, Vec<(Name, _)>) = (*lane, own.chain(shared).collect());
        for (queue, marks) in sources {
            if self.lane(lane).consumers.contains_key(&queue) || !self.may_attend(&queue) {
                continue;
            }
            let acks = match &marks {
                Some(marks) if marks.assurance() == Assurance::AtMostOnce => AckMode::Never,
                _ => AckMode::WhereAssured,
            };
            let consume = Consume::new(queue.clone(), queue, acks);
            match self.start_consumer(lane, Consume { times_out: false, ..consume }) {
                Ok(key) => self.subscriptions[key].marks = marks,
                // Whoever has the shared queue to itself gets its messages.
                Err(Error::InExclusiveUse(_)) if marks.is_some() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Lets the session sleep or end. Its lane must be closed, and its flights parked.
    pub(super) fn leave_session(&mut self) {
        if let Some((vhost, attendance)) = self.vhost.as_ref().zip(self.attendance.take()) {
            if self.role == Role::Suspended && attendance.session.lasting_queue().is_some() {
                return Registrar::new(&self.broker, vhost, &mut self.courier)
                    .hold(attendance.session);
            }
            let session = Session { left: Some(self.broker.clock().now()), ..attendance.session };
            // One that others can see is saved or ended under their lock.
            if session.queue.is_some() || session.will.is_some() || !session.shares.is_empty() {
                Registrar::new(&self.broker, vhost, &mut self.courier).put(session);
            }
        }
    }

    pub(super) fn save_session(&mut self) -> Result<(), Error> {
        self.with_registrar(|registrar, session| {
            registrar.save(session);
            Ok(())
        })
    }

    pub(super) fn with_registrar(
        &mut self,
        work: impl FnOnce(&mut Registrar<'_>, &Session) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let vhost: Arc<_> = self.vhost()?;
        let session = &self.attendance.as_ref().ok_or(Error::NoSession)?.session;
        work(&mut Registrar::new(&self.broker, &vhost, &mut self.courier), session)
    }

    #[inline]
    pub(super) fn attendance(&mut self) -> &mut Attendance {
        self.attendance.as_mut().expect("the caller has seen a session")
    }

    #[inline]
    pub(super) fn session(&mut self) -> &mut Session {
        &mut self.attendance().session
    }
}
