//! The one function that changes a topology, and the check that comes before it.

use std::sync::Arc;

use super::{Exchange, RESERVED_PREFIX, Topology, equivalence};
use crate::error::Resource;
use crate::limits::check_pattern;
use crate::queue::Queue;
use crate::routing::{MatchMode, Route};
use crate::{
    Binding, BindingOptions, DEFAULT_EXCHANGE, Destination, Error, ExchangeKind, Name, Pattern,
    TopologyChange,
};

/// What a valid change would do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    None,
    /// It changes only what a restart would forget.
    Transient,
    /// It must be stored before it is applied.
    Lasting,
}

impl Effect {
    fn lasting_if(lasts: bool) -> Self {
        if lasts { Self::Lasting } else { Self::Transient }
    }
}

impl Topology {
    pub(crate) fn check(&self, change: &TopologyChange) -> Result<Effect, Error> {
        match change {
            TopologyChange::AddExchange(spec) => {
                refuse_default_exchange(&spec.name)?;
                match self.exchanges.get(&spec.name) {
                    Some(current) => {
                        equivalence::of_exchanges(spec, &current.spec, &self.vhost)?;
                        Ok(Effect::None)
                    }
                    None if spec.name.starts_with(RESERVED_PREFIX) => {
                        Err(Error::ReservedName { kind: "exchange", name: spec.name.clone() })
                    }
                    None => Ok(Effect::lasting_if(spec.durable)),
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
                    equivalence::of_queues(spec, &current.spec, &self.vhost)?;
                    Ok(Effect::None)
                }
                None => Ok(Effect::lasting_if(spec.outlives_restart())),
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
                if self.exchange(&binding.source)?.spec.kind == ExchangeKind::Headers {
                    MatchMode::of(&binding.arguments)?;
                }
                Ok(effect)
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

    /// Checks the change again, since another may have come first, and then makes it.
    pub(crate) fn apply(&mut self, change: TopologyChange) -> Result<(), Error> {
        if self.check(&change)? == Effect::None {
            return Ok(());
        }
        match change {
            TopologyChange::AddExchange(spec) => {
                self.exchanges.insert(spec.name.clone(), Exchange::new(spec));
            }
            TopologyChange::RemoveExchange(name) => {
                let bindings = self.remove_exchange(name);
                self.unbind_all(bindings);
            }
            TopologyChange::AddQueue(spec) => {
                self.queues.insert(spec.name.clone(), Arc::new(Queue::new(spec)));
            }
            TopologyChange::RemoveQueue { name, .. } => {
                self.queues.remove(&name);
                self.unbind_all(self.bindings_to(Destination::Queue(name)));
            }
            TopologyChange::Bind(binding, options) => self.bind(binding, options),
            TopologyChange::Unbind(binding) => self.unbind_all(vec![Arc::new(binding)]),
        }
        Ok(())
    }

    /// A binding lasts if both of its ends do.
    fn effect_of_binding(&self, binding: &Binding) -> Result<Effect, Error> {
        let source_lasts = self.exchange(&binding.source)?.spec.durable;
        let destination_lasts = match &binding.destination {
            Destination::Queue(name) => self.queue(name)?.spec.outlives_restart(),
            Destination::Exchange(name) => self.exchange(name)?.spec.durable,
        };
        Ok(Effect::lasting_if(source_lasts && destination_lasts))
    }

    fn bind(&mut self, binding: Binding, options: BindingOptions) {
        let Some(source) = self.exchanges.get_mut(&binding.source) else { return };
        if let Some(&place) = self.bindings.get(&binding) {
            source.index.edit(&binding.pattern, |routes| routes[place].options = options);
            return;
        }
        let queue = match &binding.destination {
            Destination::Queue(name) => self.queues.get(name).cloned(),
            Destination::Exchange(_) => None,
        };
        let binding = Arc::new(binding);
        let place = source.index.edit(&binding.pattern, |routes| {
            routes.push(Route { binding: Arc::clone(&binding), options, queue });
            routes.len() - 1
        });
        source.binding_count += 1;
        self.bindings.insert(binding, place);
    }

    /// Also removes the auto-delete exchanges that this leaves unbound, and the bindings to them.
    fn unbind_all(&mut self, mut doomed: Vec<Arc<Binding>>) {
        while let Some(binding) = doomed.pop() {
            let Some(place) = self.bindings.remove(&binding) else { continue };
            let Some(source) = self.exchanges.get_mut(&binding.source) else { continue };
            source.index.edit(&binding.pattern, |routes| {
                routes.swap_remove(place);
                if let Some(moved) = routes.get(place) {
                    self.bindings.insert(Arc::clone(&moved.binding), place);
                }
            });
            source.binding_count -= 1;
            if source.spec.auto_delete && !source.is_in_use() {
                doomed.extend(self.remove_exchange(binding.source.clone()));
            }
        }
    }

    /// Returns the bindings from and to the exchange, which must go too.
    fn remove_exchange(&mut self, name: Name) -> Vec<Arc<Binding>> {
        let Some(exchange) = self.exchanges.remove(&name) else { return vec![] };
        let mut bindings = self.bindings_to(Destination::Exchange(name));
        bindings.extend(exchange.index.routes().iter().map(|route| Arc::clone(&route.binding)));
        bindings
    }

    fn bindings_to(&self, destination: Destination) -> Vec<Arc<Binding>> {
        let lowest = Binding::new("", destination, Pattern::dotted(""));
        let from_there = self.bindings.range::<Binding, _>(&lowest..).map(|(binding, _)| binding);
        from_there.take_while(|it| it.destination == lowest.destination).cloned().collect()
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
