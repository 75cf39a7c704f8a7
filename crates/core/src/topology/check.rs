//! Whether a change is valid, and what it would do.

use super::{RESERVED_PREFIX, Topology, equivalence, exchange_rules, queue_rules};
use crate::error::Resource;
use crate::limits::check_pattern;
use crate::routing::{MatchMode, weight_of};
use crate::{Binding, DEFAULT_EXCHANGE, Destination, Error, ExchangeKind, TopologyChange};

/// What a valid change would do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    None,
    /// It changes only what a restart would forget.
    Transient,
    /// It must be stored before it is acknowledged.
    Lasting,
}

impl Effect {
    pub(crate) fn lasting_or_none(is_saved: bool) -> Self {
        if is_saved { Self::Lasting } else { Self::None }
    }

    fn lasting_if(lasts: bool) -> Self {
        if lasts { Self::Lasting } else { Self::Transient }
    }
}

impl Topology {
    pub(crate) fn check(&self, change: &TopologyChange) -> Result<Effect, Error> {
        match change {
            _ if self.is_closed => Err(Error::NoSuchVhost(self.vhost.clone())),
            TopologyChange::Rule(change) => self.rulebook.check(change).map(|()| Effect::Lasting),
            TopologyChange::AddExchange(spec) => {
                refuse_default_exchange(&spec.name)?;
                match self.exchanges.get(&spec.name) {
                    Some(current) => {
                        equivalence::of_exchanges(spec, current, &self.vhost)?;
                        Ok(Effect::None)
                    }
                    None if spec.name.starts_with(RESERVED_PREFIX) => {
                        Err(Error::ReservedName { kind: "exchange", name: spec.name.clone() })
                    }
                    None => {
                        exchange_rules(spec, &self.vhost).map(|_| Effect::lasting_if(spec.durable))
                    }
                }
            }
            TopologyChange::RemoveExchange(name) => {
                refuse_default_exchange(name)?;
                if name.starts_with(RESERVED_PREFIX) {
                    return Err(Error::BuiltIn(Resource::exchange(name, &self.vhost)));
                }
                let current = self.exchanges.get(name);
                Ok(current.map_or(Effect::None, |it| Effect::lasting_if(it.spec.durable)))
            }
            TopologyChange::AddQueue(spec) => match self.queues.get(&spec.name) {
                Some(current) => {
                    equivalence::of_queues(spec, current)?;
                    Ok(Effect::None)
                }
                None => queue_rules(spec, &self.vhost)
                    .map(|_| Effect::lasting_if(spec.outlives_restart())),
            },
            TopologyChange::RemoveQueue { name, id } => {
                let current = self.queues.get(name).filter(|queue| queue.spec.id == *id);
                Ok(current
                    .map_or(Effect::None, |it| Effect::lasting_if(it.spec.outlives_restart())))
            }
            TopologyChange::Bind(binding, _) => {
                refuse_default_ends(binding)?;
                check_pattern(&binding.pattern)?;
                let effect = self.effect_of_binding(binding)?;
                match self.exchange(&binding.source)?.rules.matching {
                    ExchangeKind::Headers => _ = MatchMode::of(&binding.arguments)?,
                    ExchangeKind::ConsistentHash => _ = weight_of(&binding.pattern)?,
                    _ => {}
                }
                Ok(effect)
            }
            TopologyChange::PutSession(spec) => {
                let has_queue =
                    self.queues.get(&spec.name).is_some_and(|it| it.spec.id == spec.queue);
                let is_news = has_queue && self.sessions.get(&spec.name) != Some(spec);
                Ok(if is_news { Effect::Lasting } else { Effect::None })
            }
            TopologyChange::Unbind(binding) => {
                refuse_default_ends(binding)?;
                if self.bindings.contains_key(binding) {
                    self.effect_of_binding(binding)
                } else {
                    Ok(Effect::None)
                }
            }
        }
    }

    /// Checks a client's change. The limit is not for what is recovered or imported.
    pub(crate) fn admit(&self, change: &TopologyChange) -> Result<Effect, Error> {
        let (effect, max) = (self.check(change)?, self.rulebook.settings.queues_max);
        match max.filter(|&max| self.queues.len() as u64 >= max) {
            Some(max)
                if effect != Effect::None && matches!(change, TopologyChange::AddQueue(_)) =>
            {
                let holder = Resource::named("vhost", &self.vhost);
                Err(Error::LimitReached { what: "queue", max, holder })
            }
            _ => Ok(effect),
        }
    }

    /// A binding lasts if both of its ends do.
    pub(super) fn effect_of_binding(&self, binding: &Binding) -> Result<Effect, Error> {
        let source_lasts = self.exchange(&binding.source)?.spec.durable;
        let destination_lasts = match &binding.destination {
            Destination::Queue(name) => self.queue(name)?.spec.outlives_restart(),
            Destination::Exchange(name) => self.exchange(name)?.spec.durable,
        };
        Ok(Effect::lasting_if(source_lasts && destination_lasts))
    }
}

fn refuse_default_exchange(name: &str) -> Result<(), Error> {
    if name == DEFAULT_EXCHANGE { Err(Error::DefaultExchange) } else { Ok(()) }
}

fn refuse_default_ends(binding: &Binding) -> Result<(), Error> {
    if let Destination::Exchange(name) = &binding.destination {
        refuse_default_exchange(name)?;
    }
    refuse_default_exchange(&binding.source)
}
