//! Which function runs each command.

use super::State;
use crate::{Answer, Command, Error, LaneId};

/// What came of running a command.
pub(super) enum Step {
    Answered(Answer),
    /// It must run again when what it awaits has finished.
    Again(Command),
}

impl State {
    pub(super) fn execute(&mut self, lane: LaneId, command: Command) -> Result<Step, Error> {
        self.authorise(&command)?;
        self.broker.limits().check_command(&command)?;
        let command = match self.courier.abroad {
            Some(_) => match self.forward(lane, command) {
                Some(command) => command,
                None => return Ok(Step::Answered(Answer::Done)),
            },
            None => command,
        };
        if self.awaits_dead_letters(&command) {
            return Ok(Step::Again(command));
        }
        let answer = match command {
            Command::LogIn(credentials) => return self.log_in(credentials),
            Command::Renew(credentials) => return self.renew(credentials),
            Command::Introduce(introduction) => {
                self.mailbox.profile.card.lock().introduction = *introduction;
                Answer::Done
            }
            Command::Enter { vhost, or_default } => self.enter(&vhost, or_default)?,
            Command::OpenSession(open) => return self.open_session(lane, open),
            Command::AmendSession { expiry_ms, keeps_will } => {
                self.amend_session(expiry_ms, keeps_will)?
            }
            Command::Subscribe(subscriptions) => return self.subscribe(subscriptions),
            Command::Unsubscribe(filters) => return self.unsubscribe(filters),
            Command::DeclareExchange(spec) => self.declare_exchange(*spec)?,
            Command::InspectExchange(name) => self.inspect_exchange(&name)?,
            Command::DeleteExchange { name, if_unused } => self.delete_exchange(name, if_unused)?,
            Command::DeclareQueue(declare) => self.declare_queue(lane, *declare)?,
            Command::InspectQueue(name) => self.inspect_queue(&name)?,
            Command::FindQueue(name) => self.find_queue(&name)?,
            Command::PurgeQueue(name) => self.purge_queue(&name)?,
            Command::DeleteQueue { name, if_unused, if_empty } => {
                self.delete_queue(&name, if_unused, if_empty)?
            }
            Command::Bind(bind) => self.bind(self.with_maker(*bind)?)?,
            Command::InspectSubscription(binding) => self.inspect_exchange(&binding.source)?,
            Command::Unbind(binding) => self.unbind(*binding)?,
            Command::Consume(consume) => self.consume(lane, *consume)?,
            Command::Cancel(label) => self.cancel(lane, &label),
            Command::Fetch { queue, needs_ack } => match self.fetch(lane, &queue, needs_ack)? {
                Some(answer) => answer,
                None => return Ok(Step::Again(Command::Fetch { queue, needs_ack })),
            },
            Command::SharePrefetch(limit) => {
                self.lane(lane).shared_prefetch.set_limit(limit);
                self.share_prefetch_abroad(lane, limit);
                Answer::Done
            }
            Command::Commit(transaction) => return self.commit(lane, transaction),
            Command::Rollback(transaction) => self.roll_back(lane, transaction),
            Command::OpenLane(mode) => self.open_lane(lane, mode)?,
            Command::CloseLane => self.close_lane(lane),
            Command::SpeakFor(queue) => {
                self.spoken_for = Some(self.any_queue(&queue)?.spec.id);
                Answer::Done
            }
            Command::Barrier | Command::Ping => Answer::Done,
            // These come here only when there is no vhost to run them in.
            Command::Publish(_)
            | Command::Settle(_)
            | Command::Handshake(_)
            | Command::Discard { .. } => {
                return Err(Error::NotLoggedIn);
            }
        };
        Ok(Step::Answered(answer))
    }
}
