//! Making bindings, and sending them the retained messages that they ask for.

use std::sync::Arc;
use std::task::Waker;

use super::{Client, State};
use crate::courier::{DISK_PAUSE_MS, Progress, Replaying};
use crate::topology::{Effect, Topology};
use crate::{
    Answer, Bind, Binding, Error, RETAINED_ARGUMENT, Replay, TopologyChange, Value, status,
};

impl State {
    pub(super) fn bind(&mut self, bind: Bind) -> Result<Answer, Error> {
        let (Bind { binding, options, retained, replaces_others }, vhost) = (bind, self.vhost()?);
        let asks = binding.arguments.get(RETAINED_ARGUMENT).is_some_and(Value::is_true);
        let wants_retained = |is_new| match retained {
            Replay::Always => true,
            Replay::Never if !asks => false,
            Replay::Never | Replay::IfNew => is_new,
        };
        if wants_retained(true) {
            Replaying::check_room(&self.broker)?;
        }
        let is_listener = status::is_listener(&binding);
        if is_listener {
            status::report(&self.broker, &vhost, &mut self.courier);
        }

        let change = TopologyChange::Bind(binding.clone(), options.clone());
        self.refuse_locked_destination(&change)?;
        let decided =
            self.courier.abroad.is_some().then(|| self.decide(change.clone())).transpose()?;
        let wants_retained = wants_retained(match decided {
            Some(effect) => effect != Effect::None,
            None => !vhost.topology.read().has_binding(&binding),
        });
        let replays = &mut self.replays;
        // Before anything can be routed by the binding, so that the retained messages come first
        // and none of them comes twice.
        let mut start_replay = |topology: &Topology, courier: &mut _| {
            let replay = wants_retained.then(|| Replaying::new(topology, &binding, &options));
            if let Some(mut replay) = replay.flatten()
                && (!replays.is_empty() || replay.advance(topology, courier) != Progress::Done)
            {
                replays.push_back(replay);
            }
        };
        match decided {
            Some(_) => start_replay(&vhost.topology.read(), &mut self.courier),
            None => _ = self.courier.change(&self.broker, &vhost, change, start_replay)?,
        }

        if is_listener {
            status::schedule(&self.broker, &vhost, &mut self.courier);
        }
        if replaces_others {
            let all = vhost.topology.read().bindings_to(binding.destination.clone());
            for other in all.into_iter().filter(|other| **other != binding) {
                let change = TopologyChange::Unbind(Arc::unwrap_or_clone(other));
                self.courier.change(&self.broker, &vhost, change, |_, _| {})?;
            }
        }
        Ok(Answer::Done)
    }

    pub(super) fn unbind(&mut self, binding: Binding) -> Result<Answer, Error> {
        let effect = self.change(TopologyChange::Unbind(binding))?;
        Ok(Answer::Removed(usize::from(effect != Effect::None)))
    }

    /// Returns false if there is more to do in another turn, or once `waker` is woken.
    fn replay(&mut self, waker: &Waker) -> bool {
        while let Some((vhost, replay)) =
            self.vhost.as_ref().zip(self.replays.existing().and_then(|it| it.front_mut()))
        {
            if self.courier.is_turn_over()
                || self.courier.journal.poll_caught_up(waker).is_pending()
            {
                return false;
            }
            let progress = replay.advance(&vhost.topology.read(), &mut self.courier);
            // This client's acks may be what frees the disk, so it must not wait for that.
            if let Some(replay) = self.replays.pop_front_if(|_| progress != Progress::Going)
                && progress == Progress::AwaitsDisk
            {
                replay.hand_over(DISK_PAUSE_MS, &self.broker, &mut self.courier);
            }
        }
        true
    }
}

impl<Token: 'static> Client<Token> {
    /// Sending retained messages is a part of the last command, whose answer says that they are
    /// safe. Returns false while nothing else may happen.
    #[inline]
    pub(super) fn finish_replays(&mut self, waker: &Waker) -> bool {
        if self.state.replays.is_empty() {
            return true;
        }
        let is_finished = self.state.replay(waker);
        let after = self.state.courier.journal.promised();
        self.state.deliveries_after = self.state.deliveries_after.max(after);
        self.answers.iter_mut().for_each(|answer| answer.after = answer.after.max(after));
        is_finished
    }
}
