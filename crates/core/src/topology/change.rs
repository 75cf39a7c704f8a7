//! The one function that changes a topology.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Effect, Exchange, RESERVED_PREFIX, Topology, queue_rules};
use crate::queue::Queue;
use crate::retained::Shelf;
use crate::routing::Route;
use crate::storage::Edit;
use crate::{
    Binding, BindingOptions, Definition, Destination, Error, Name, Pattern, TopologyChange,
};

/// What a change did.
#[derive(Default)]
pub(crate) struct Applied {
    /// To the definitions that last. Even a transient change can remove some.
    pub(crate) edits: Vec<Edit>,
    pub(crate) ended: Ended,
}

/// What a change removed, and is to be closed once the topology is unlocked.
#[derive(Default)]
pub(crate) struct Ended {
    pub(crate) queues: Vec<Arc<Queue>>,
    /// Those of them that were a session's.
    pub(crate) sessions: Vec<Arc<Queue>>,
    pub(crate) shelves: Vec<Arc<Shelf>>,
}

impl Topology {
    /// Checks the change again, since another may have come first, and then makes it.
    pub(crate) fn apply(&mut self, change: TopologyChange) -> Result<Applied, Error> {
        let (effect, mut applied) = (self.check(&change)?, Applied::default());
        let (vhost, lasts) = (self.vhost.clone(), effect == Effect::Lasting);
        match change {
            _ if effect == Effect::None => {}
            TopologyChange::AddExchange(spec) => {
                let put = || Edit::Put(Definition::Exchange { vhost, spec: spec.clone() });
                applied.edits.extend(lasts.then(put));
                let mut exchange = Exchange::new(spec, &self.resources)?;
                exchange.follow(&self.rulebook.policies);
                self.exchanges.insert(exchange.spec.name.clone(), exchange);
                self.note_linkage_changed();
            }
            TopologyChange::Rule(change) => {
                let is_of_policy = change.is_of_policy();
                applied.edits = self.rulebook.apply(*change, &vhost);
                self.resources.bell.ring();
                if is_of_policy {
                    self.exchanges.values_mut().for_each(|it| it.follow(&self.rulebook.policies));
                }
            }
            TopologyChange::RemoveExchange(name) => self.remove(vec![], vec![name], &mut applied),
            TopologyChange::AddQueue(spec) => {
                let declared = queue_rules(&spec, &vhost)?;
                let rules = self.rulebook.policies.rules_of(&spec.name, &spec.arguments, &declared);
                let put = || Edit::Put(Definition::Queue { vhost, spec: spec.clone() });
                applied.edits.extend(lasts.then(put));
                let is_federated = rules.is_federated && !self.is_of_sessions(&spec);
                let queue = Queue::new(spec, [declared, rules], Arc::clone(&self.resources));
                queue.set_federated(is_federated);
                self.queues.insert(queue);
            }
            TopologyChange::RemoveQueue { name, .. } => self.remove_queue(&name, &mut applied),
            TopologyChange::Bind(binding, options) => {
                if let Some(binding) = self.bind(binding, options.clone()).filter(|_| lasts) {
                    applied.edits.push(Edit::Put(self.define(&binding, options)));
                }
            }
            TopologyChange::PutSession(mut spec) => {
                self.share_name(&mut spec.name);
                self.queue(&spec.name)?.set_federated(false);
                applied.edits.push(Edit::Put(Definition::Session { vhost, spec: (*spec).clone() }));
                self.sessions.insert(spec);
            }
            TopologyChange::Unbind(binding) => {
                self.remove(vec![Arc::new(binding)], vec![], &mut applied);
            }
        }
        Ok(applied)
    }

    /// All that it has, durable or not, each after those that it refers to.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = Definition> {
        let vhost = || self.vhost.clone();
        let exchanges = self.exchanges().filter(|it| !it.spec.name.starts_with(RESERVED_PREFIX));
        let exchanges =
            exchanges.map(move |it| Definition::Exchange { vhost: vhost(), spec: it.spec.clone() });
        let queues = self
            .queues()
            .map(move |it| Definition::Queue { vhost: vhost(), spec: it.spec.clone() });
        let routes = self.exchanges().flat_map(|exchange| exchange.index.routes());
        let bindings = routes.map(|route| self.define(&route.binding, route.options.clone()));
        let sessions =
            self.sessions().map(move |it| Definition::Session { vhost: vhost(), spec: it.clone() });
        [Definition::Vhost(vhost())]
            .into_iter()
            .chain(exchanges)
            .chain(queues)
            .chain(bindings)
            .chain(sessions)
            .chain(self.rulebook.definitions(&self.vhost))
    }

    /// Removes all that it has, built in or not, and takes no further change.
    pub(crate) fn close(&mut self) -> Applied {
        let mut applied = Applied::default();
        for name in Vec::from_iter(self.queues.values().map(|it| it.spec.name.clone())) {
            self.remove_queue(&name, &mut applied);
        }
        self.remove(vec![], self.exchanges.keys().cloned().collect(), &mut applied);
        let rules = mem::take(&mut self.rulebook).definitions(&self.vhost);
        applied.edits.extend(rules.into_iter().map(Edit::Delete));
        self.is_closed = true;
        self.resources.bell.ring();
        applied
    }

    fn remove_queue(&mut self, name: &Name, applied: &mut Applied) {
        self.remove(self.bindings_to(Destination::Queue(name.clone())), vec![], applied);
        let Some(queue) = self.queues.remove(name) else { return };
        queue.set_federated(false);
        if let Some(spec) = self.sessions.remove(name) {
            let (vhost, spec) = (self.vhost.clone(), *spec);
            applied.edits.push(Edit::Delete(Definition::Session { vhost, spec }));
            applied.ended.sessions.push(Arc::clone(&queue));
        }
        if queue.spec.outlives_restart() {
            let (vhost, spec) = (self.vhost.clone(), queue.spec.clone());
            applied.edits.push(Edit::Delete(Definition::Queue { vhost, spec }));
        }
        applied.ended.queues.push(queue);
    }

    /// For a change that matters only to a vhost that has links.
    pub(crate) fn note_linkage_changed(&self) {
        if !self.rulebook.parameters.is_empty() {
            self.resources.bell.ring();
        }
    }

    fn define(&self, binding: &Binding, options: BindingOptions) -> Definition {
        Definition::Binding { vhost: self.vhost.clone(), binding: binding.clone(), options }
    }

    /// Has a queue's name share its memory with the queue's own.
    fn share_name(&self, name: &mut Name) {
        if let Some(queue) = self.queues.get(name) {
            name.clone_from(&queue.spec.name);
        }
    }

    /// Returns the binding as it is kept, unless nothing changed.
    fn bind(&mut self, mut binding: Binding, options: BindingOptions) -> Option<Arc<Binding>> {
        if let Destination::Queue(name) = &mut binding.destination {
            self.share_name(name);
        }
        let source = self.exchanges.get_mut(&binding.source)?;
        if let Some((kept, &place)) = self.bindings.get_key_value(&binding) {
            let is_new = source.index.edit(&binding.pattern, |routes| {
                mem::replace(&mut routes[place].options, options.clone()) != options
            });
            return is_new.then(|| Arc::clone(kept));
        }
        let queue = match &binding.destination {
            Destination::Queue(name) => self.queues.get(name).cloned(),
            Destination::Exchange(_) => None,
        };
        queue.as_ref().inspect(|queue| _ = queue.binding_count.fetch_add(1, Relaxed));
        let binding = Arc::new(binding);
        let place = source.index.edit(&binding.pattern, |routes| {
            routes.push(Route { binding: Arc::clone(&binding), options, queue });
            routes.len() - 1
        });
        source.binding_count += 1;
        source.watches.note(&binding, 1);
        self.bindings.insert(Arc::clone(&binding), place);
        Some(binding)
    }

    /// Removes bindings and exchanges. With an exchange go the bindings from and to it, and with
    /// its last binding goes an auto-delete exchange.
    fn remove(&mut self, mut bindings: Vec<Arc<Binding>>, names: Vec<Name>, applied: &mut Applied) {
        let Applied { edits, ended } = applied;
        let (mut unvisited, mut doomed) = (names, vec![]);
        loop {
            if let Some(binding) = bindings.pop() {
                unvisited.extend(self.unbind(&binding, edits));
            } else if let Some(name) = unvisited.pop() {
                let routes = self.exchanges[&name].index.routes();
                bindings.extend(routes.iter().map(|route| Arc::clone(&route.binding)));
                bindings.extend(self.bindings_to(Destination::Exchange(name.clone())));
                doomed.push(name);
            } else {
                break;
            }
        }
        if !doomed.is_empty() {
            self.note_linkage_changed();
        }
        // Last, since whether a binding was stored depends on its ends.
        for Exchange { spec, annex, shelf, .. } in
            doomed.iter().filter_map(|it| self.exchanges.remove(it))
        {
            ended.queues.extend(annex);
            ended.shelves.push(shelf);
            if spec.durable && !spec.name.starts_with(RESERVED_PREFIX) {
                edits.push(Edit::Delete(Definition::Exchange { vhost: self.vhost.clone(), spec }));
            }
        }
    }

    /// Returns the source's name if it is an auto-delete exchange that this leaves unbound.
    fn unbind(&mut self, binding: &Binding, edits: &mut Vec<Edit>) -> Option<Name> {
        let (binding, place) = self.bindings.remove_entry(binding)?;
        if self.effect_of_binding(&binding) == Ok(Effect::Lasting) {
            edits.push(Edit::Delete(self.define(&binding, BindingOptions::default())));
        }
        let source = self.exchanges.get_mut(&binding.source)?;
        source.index.edit(&binding.pattern, |routes| {
            let Route { queue, .. } = routes.swap_remove(place);
            queue.inspect(|queue| _ = queue.binding_count.fetch_sub(1, Relaxed));
            if let Some(moved) = routes.get(place) {
                self.bindings.insert(Arc::clone(&moved.binding), place);
            }
        });
        source.binding_count -= 1;
        source.watches.note(&binding, -1);
        (source.spec.auto_delete && !source.is_in_use()).then(|| binding.source.clone())
    }

    pub(crate) fn bindings_to(&self, destination: Destination) -> Vec<Arc<Binding>> {
        let lowest = Binding::new("", destination, Pattern::dotted(""));
        let from_there = self.bindings.range::<Binding, _>(&lowest..).map(|(binding, _)| binding);
        from_there.take_while(|it| it.destination == lowest.destination).cloned().collect()
    }
}
