//! How an exchange finds the bindings that match a message.

mod hashed;
mod headers;
mod sieve;
mod trie;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

pub(crate) use self::hashed::weight_of;
pub(crate) use self::headers::{MatchMode, holds};
pub use self::sieve::Sieve;
use self::trie::Trie;
use crate::queue::Queue;
use crate::rules::{ExchangeRules, HashSource};
use crate::{
    Binding, BindingOptions, ExchangeKind, Hops, Message, Name, Pattern, RECEIVED_FROM, Separator,
    Subject, status,
};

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
    Hashed(Routes, HashSource),
    Limited(Routes, Box<Hops>),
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
    pub(crate) fn new(rules: &ExchangeRules) -> Self {
        match rules.matching {
            ExchangeKind::Direct => Self::Direct(HashMap::default()),
            ExchangeKind::Fanout | ExchangeKind::Deduplication => Self::Fanout(Routes::new()),
            ExchangeKind::Topic => Self::Topic(Box::default()),
            ExchangeKind::Headers => Self::Headers(Routes::new()),
            ExchangeKind::ConsistentHash => Self::Hashed(Routes::new(), rules.hash_source.clone()),
            ExchangeKind::FederationUpstream => {
                Self::Limited(Routes::new(), rules.hops.clone().expect("its rules have them"))
            }
            ExchangeKind::Delayed => unreachable!("it matches as another kind does"),
        }
    }

    /// Changes the list that holds a pattern's routes. An empty list is not kept.
    pub(crate) fn edit<R>(&mut self, pattern: &Pattern, edit: impl FnOnce(&mut Routes) -> R) -> R {
        match self {
            Self::Fanout(routes)
            | Self::Headers(routes)
            | Self::Hashed(routes, _)
            | Self::Limited(routes, _) => edit(routes),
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

    #[inline]
    pub(crate) fn goes_by_subject(&self) -> bool {
        matches!(self, Self::Direct(_) | Self::Fanout(_) | Self::Topic(_))
    }

    pub(crate) fn routes(&self) -> Vec<&Route> {
        match self {
            Self::Fanout(routes)
            | Self::Headers(routes)
            | Self::Hashed(routes, _)
            | Self::Limited(routes, _) => routes.iter().collect(),
            Self::Direct(by_key) => by_key.values().flatten().collect(),
            Self::Topic(topics) => {
                topics.dotted.values().chain(topics.slashed.values()).flatten().collect()
            }
        }
    }

    /// Calls `found` once for each route that matches, and returns how many steps the search took.
    #[inline]
    pub(crate) fn find<'a>(&'a self, message: &Message, mut found: impl FnMut(&'a Route)) -> usize {
        match self {
            Self::Direct(by_key) => by_subjects(message, found, |subject, found| {
                by_key.get(&*subject.written_with(Separator::Dot)).into_iter().for_each(found);
                1
            }),
            Self::Fanout(routes) => {
                routes.iter().for_each(found);
                1
            }
            Self::Topic(topics) => by_subjects(message, found, |subject, mut found| {
                find_in(&topics.dotted, Separator::Dot, subject, &mut found)
                    + find_in(&topics.slashed, Separator::Slash, subject, &mut found)
            }),
            Self::Headers(routes) => {
                let present = message.neutral_properties().headers.by_name();
                let matches = |route: &&Route| headers::matches(&route.binding.arguments, &present);
                routes.iter().filter(matches).for_each(found);
                routes.len()
            }
            Self::Limited(routes, hops) => {
                if hops.allow(message.neutral_properties().headers.get(RECEIVED_FROM)) {
                    routes.iter().for_each(found);
                }
                1
            }
            Self::Hashed(routes, source) => {
                hashed::choose(routes, source, message).into_iter().for_each(&mut found);
                routes.len()
            }
        }
    }
}

/// Searches a trie of the patterns that have this separator.
#[inline(always)]
fn find_in<'a, V: Default>(
    trie: &'a Trie<V>,
    separator: Separator,
    subject: &Subject,
    found: &mut impl FnMut(&'a V),
) -> usize {
    // Among slashed subjects there is no empty one, and those that start with `$` must be asked for
    // by their first level.
    let leading_wildcards = match (separator, subject.text.bytes().next()) {
        (Separator::Dot, _) => !status::is_hidden(subject),
        (Separator::Slash, Some(first)) => first != b'$',
        (Separator::Slash, None) => return 0,
    };
    trie.find(subject.words(separator), leading_wildcards, found)
}

/// Searches for each of the message's subjects.
#[inline]
fn by_subjects<'a>(
    message: &Message,
    mut found: impl FnMut(&'a Route),
    search: impl Fn(&Subject, &mut dyn FnMut(&'a Routes)) -> usize,
) -> usize {
    if message.copies().next().is_none() {
        return search(&message.subject, &mut |routes| routes.iter().for_each(&mut found));
    }
    // Or the cost would be that of the subjects times that of the routes which they share.
    let mut seen = HashSet::default();
    let found_once = &mut |routes: &'a Routes| {
        if seen.insert(std::ptr::from_ref(routes)) {
            routes.iter().for_each(&mut found);
        }
    };
    let subjects = message.copies().cloned().map(Subject::dotted).chain([message.subject.clone()]);
    subjects.map(|subject| search(&subject, found_once)).sum()
}
