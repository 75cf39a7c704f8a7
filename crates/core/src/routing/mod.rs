//! How an exchange finds the bindings that match a message.

mod headers;
mod trie;

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

pub(crate) use self::headers::MatchMode;
use self::trie::Trie;
use crate::queue::Queue;
use crate::{Binding, BindingOptions, ExchangeKind, Message, Name, Pattern, Separator};

/// A binding, ready to be followed.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) binding: Arc<Binding>,
    pub(crate) options: BindingOptions,
    /// `None` if the destination is an exchange.
    pub(crate) queue: Option<Arc<Queue>>,
}

/// The routes that share a pattern. Most patterns have one.
pub(crate) type Routes = SmallVec<[Route; 1]>;

/// An exchange's routes, arranged so that a match costs what the subject costs.
#[derive(Debug)]
pub(crate) enum Index {
    Direct(HashMap<Name, Routes>),
    Fanout(Routes),
    Topic(Box<TopicIndex>),
    Headers(Routes),
}

#[derive(Debug, Default)]
pub(crate) struct TopicIndex {
    dotted: Trie<Routes>,
    slashed: Trie<Routes>,
}

impl TopicIndex {
    fn trie_for(&mut self, pattern: &Pattern) -> &mut Trie<Routes> {
        match pattern.separator {
            Separator::Dot => &mut self.dotted,
            Separator::Slash => &mut self.slashed,
        }
    }
}

impl Index {
    pub(crate) fn new(kind: ExchangeKind) -> Self {
        match kind {
            ExchangeKind::Direct => Self::Direct(HashMap::default()),
            ExchangeKind::Fanout => Self::Fanout(Routes::new()),
            ExchangeKind::Topic => Self::Topic(Box::default()),
            ExchangeKind::Headers => Self::Headers(Routes::new()),
        }
    }

    /// Changes the list that holds a pattern's routes. An empty list is not kept.
    pub(crate) fn edit<R>(&mut self, pattern: &Pattern, edit: impl FnOnce(&mut Routes) -> R) -> R {
        match self {
            Self::Fanout(routes) | Self::Headers(routes) => edit(routes),
            Self::Direct(by_key) => {
                let routes = by_key.entry(pattern.text.clone()).or_default();
                let result = edit(routes);
                if routes.is_empty() {
                    by_key.remove(&pattern.text);
                }
                result
            }
            Self::Topic(topics) => {
                let trie = topics.trie_for(pattern);
                let (node, routes) = trie.insert(pattern.steps());
                let result = edit(routes);
                if routes.is_empty() {
                    trie.remove(node);
                }
                result
            }
        }
    }

    pub(crate) fn routes(&self) -> Vec<&Route> {
        match self {
            Self::Fanout(routes) | Self::Headers(routes) => routes.iter().collect(),
            Self::Direct(by_key) => by_key.values().flatten().collect(),
            Self::Topic(topics) => {
                topics.dotted.values().chain(topics.slashed.values()).flatten().collect()
            }
        }
    }

    /// Calls `found` once for each route that matches, and returns how many steps the search took.
    #[inline]
    pub(crate) fn find<'a>(&'a self, message: &Message, mut found: impl FnMut(&'a Route)) -> usize {
        let subject = &message.subject;
        match self {
            Self::Direct(by_key) => {
                let routes = by_key.get(&*subject.written_with(Separator::Dot));
                routes.into_iter().flatten().for_each(found);
                1
            }
            Self::Fanout(routes) => {
                routes.iter().for_each(found);
                1
            }
            Self::Topic(topics) => {
                let found = &mut |routes: &'a Routes| routes.iter().for_each(&mut found);
                let steps = topics.dotted.find(subject.words(Separator::Dot), true, found);
                // Among slashed subjects there is no empty one, and those that start with `$`
                // must be asked for by their first level.
                let Some(first) = subject.text.bytes().next() else { return steps };
                steps + topics.slashed.find(subject.words(Separator::Slash), first != b'$', found)
            }
            Self::Headers(routes) => {
                let present = message.neutral_properties().headers.by_name();
                let matches = |route: &&Route| headers::matches(&route.binding.arguments, &present);
                routes.iter().filter(matches).for_each(found);
                routes.len()
            }
        }
    }
}
