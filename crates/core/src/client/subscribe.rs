//! A session's subscriptions: bindings of its own queue, and shares in other queues.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::{COMMAND_WORK, State, Step};
use crate::session::Share;
use crate::{
    Answer, Assurance, Bind, Binding, Command, Destination, Error, Filter, Name, Pattern,
    Subscribe, TOPIC_EXCHANGE, TopologyChange, status,
};

/// All of a session's shares are stored again when one changes.
const SHARES_MAX: usize = 1024;

impl State {
    pub(super) fn subscribe(&mut self, subscriptions: Vec<Subscribe>) -> Result<Step, Error> {
        let step = self.in_turns(subscriptions, Self::subscribe_one, Command::Subscribe)?;
        if let Step::Again(Command::Subscribe(rest)) = &step {
            self.propose_subscriptions(&rest[1..]);
        }
        self.attach_consumers().map(|()| step)
    }

    pub(super) fn unsubscribe(&mut self, filters: Vec<Filter>) -> Result<Step, Error> {
        self.in_turns(filters, Self::unsubscribe_one, Command::Unsubscribe)
    }

    /// While the cluster decides on one binding, it can as well decide on those that follow.
    fn propose_subscriptions(&mut self, subscriptions: &[Subscribe]) {
        if !self.is_deciding_on(|change| matches!(change, TopologyChange::Bind(..))) {
            return;
        }
        // One is under way already.
        let fitting = subscriptions.iter().take(self.room_for_filters().saturating_sub(1));
        for Subscribe { filter, options, .. } in
            fitting.filter(|it| it.filter.shared_queue.is_none())
        {
            let binding = self.own_binding(filter.pattern.clone());
            if self.check_filter(&binding).is_ok() {
                self.decide_too(TopologyChange::Bind(binding, options.clone()));
            }
        }
    }

    /// Runs as many parts of a command as fit in this turn, and leaves the rest for the next.
    fn in_turns<Part: Clone>(
        &mut self,
        parts: Vec<Part>,
        run: fn(&mut Self, Part) -> Result<bool, Error>,
        command: fn(Vec<Part>) -> Command,
    ) -> Result<Step, Error> {
        self.attendance.as_ref().ok_or(Error::NoSession)?;
        let mut parts = parts.into_iter();
        while let Some(part) = parts.next() {
            let again = self.courier.abroad.is_some().then(|| part.clone());
            let result = run(self, part);
            if result == Err(Error::Underway) {
                return Ok(Step::Again(command(again.into_iter().chain(parts).collect())));
            }
            self.attendance().results.push(result);
            if self.courier.is_turn_over() && parts.len() > 0 {
                return Ok(Step::Again(command(parts.collect())));
            }
        }
        self.save_session()?;
        Ok(Step::Answered(Answer::Each(mem::take(&mut self.attendance().results).into())))
    }

    fn subscribe_one(&mut self, subscribe: Subscribe) -> Result<bool, Error> {
        let Subscribe { filter: Filter { pattern, shared_queue }, options, retained } = subscribe;
        self.courier.work += COMMAND_WORK + pattern.words().count();
        let queue = shared_queue.clone().unwrap_or_else(|| self.session().name.clone());
        let binding = Binding::new(TOPIC_EXCHANGE, Destination::Queue(queue), pattern.clone());
        self.check_filter(&binding)?;
        if self.room_for_filters() == 0 && !self.has_filter(&binding, shared_queue.as_ref())? {
            let max = self.broker.limits().subscriptions_max as usize;
            return Err(Error::TooMany { what: "subscriptions", max });
        }
        if let Some(queue) = shared_queue {
            // A cluster cannot keep a delivery from another home with the session.
            let most = if self.courier.abroad.is_some() {
                Assurance::AtLeastOnce
            } else {
                Assurance::ExactlyOnce
            };
            let asked = options.marks.assurance();
            let marks = options.marks.with_assurance(asked.min(most));
            return self.share(Share { queue, pattern, marks }).map(|()| asked <= most);
        }
        if self.session().queue.is_none() {
            self.open_queue(false)?;
            // Now, so that retained messages need not wait in the queue.
            self.attach_consumers()?;
        }
        self.bind(Bind { options, retained, ..Bind::new(binding) }).map(|_| true)
    }

    fn check_filter(&self, binding: &Binding) -> Result<(), Error> {
        self.broker.limits().check_pattern(&binding.pattern)?;
        self.guard(|guard| guard.subscription(binding))
    }

    fn room_for_filters(&mut self) -> usize {
        let (max, session) = (self.broker.limits().subscriptions_max as usize, self.session());
        let own = session.queue.as_ref().map_or(0, |queue| queue.binding_count.load(Relaxed));
        max.saturating_sub(own as usize + session.shares.len())
    }

    fn has_filter(&mut self, binding: &Binding, shared: Option<&Name>) -> Result<bool, Error> {
        Ok(match shared {
            Some(queue) => self.session().shares.iter().any(|share| share.queue == *queue),
            None => self.vhost()?.topology.read().has_binding(binding),
        })
    }

    fn share(&mut self, share: Share) -> Result<(), Error> {
        let (lane, shares) = (self.attendance().lane, &mut self.session().shares);
        if let Some(known) = shares.iter_mut().find(|known| known.queue == share.queue) {
            if *known != share {
                *known = share.clone();
                self.cancel(lane, &share.queue);
            }
            return Ok(());
        }
        if shares.len() >= SHARES_MAX {
            return Err(Error::TooMany { what: "shared subscriptions", max: SHARES_MAX });
        }
        match self.courier.abroad {
            Some(_) => self.join_share(&share)?,
            None => self.with_registrar(|registrar, _| registrar.join(&share))?,
        }
        if status::is_asked_for(&share.pattern) {
            status::schedule(&self.broker, &self.vhost()?, &mut self.courier);
        }
        self.session().shares.push(share);
        Ok(())
    }

    /// Returns whether there was such a subscription.
    fn unsubscribe_one(&mut self, Filter { pattern, shared_queue }: Filter) -> Result<bool, Error> {
        self.courier.work += COMMAND_WORK + pattern.words().count();
        let Some(queue) = shared_queue else {
            let binding = self.own_binding(pattern);
            let has_queue = self.session().queue.is_some();
            return Ok(has_queue && matches!(self.unbind(binding)?, Answer::Removed(1..)));
        };
        let (lane, shares) = (self.attendance().lane, &mut self.session().shares);
        let Some(place) = shares.iter().position(|it| it.queue == queue) else { return Ok(false) };
        let share = shares.remove(place);
        self.cancel(lane, &queue);
        self.leave_share(&share)?;
        self.with_registrar(|registrar, _| {
            registrar.leave(&share);
            Ok(())
        })?;
        Ok(true)
    }

    fn own_binding(&mut self, pattern: Pattern) -> Binding {
        Binding::new(TOPIC_EXCHANGE, Destination::Queue(self.session().name.clone()), pattern)
    }
}
