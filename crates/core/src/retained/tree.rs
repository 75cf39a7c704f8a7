//! The retained messages as a tree of topics, one level at a time.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::path::{Path, past_last_word, path_of, split_word};
use super::{Key, Shelf, expiry_of};
use crate::{Message, Name, Separator, Subject};

/// How far a walk through the topics below one parent has got.
pub(crate) struct Level {
    parent: Path,
    /// No message has the version 0, so with that it is just before a path.
    last: Key,
}

impl Level {
    pub(crate) fn below(parent: Option<&str>) -> Self {
        // With the slash, an empty level is a word too.
        let with_child =
            parent.map(|it| path_of(&Subject::slashed(format!("{it}/")), Separator::Slash));
        let mut parent = with_child.unwrap_or_default();
        parent.pop();
        Self { last: (parent.clone(), u64::MAX), parent }
    }
}

impl Shelf {
    /// The next topic of a level: its name, its message, and whether there are more below it. Only
    /// messages that are `shown` count, and a branch is left at the first of those.
    pub(crate) fn next_branch(
        &self,
        level: &mut Level,
        shown: impl Fn(&Message) -> bool,
    ) -> Option<(Name, Option<Arc<Message>>, bool)> {
        let mut branch: Option<(Name, _, _)> = None;
        while let Some((key, message)) = self.after(&level.last)
            && let Some((word, rest)) = key.0.strip_prefix(&level.parent[..]).and_then(split_word)
            && branch.as_ref().is_none_or(|(name, ..)| name == word)
        {
            if self.resources.clock.now() >= expiry_of(&message) || !shown(&message) {
                level.last = key;
            } else if rest.is_empty() {
                branch = Some((word.into(), Some(message), false));
                level.last = key;
            } else {
                level.last = (past_last_word(&key.0[..key.0.len() - rest.len()]), 0);
                return Some((word.into(), branch.and_then(|(_, own, _)| own), true));
            }
        }
        branch
    }

    fn after(&self, key: &Key) -> Option<(Key, Arc<Message>)> {
        let state = self.state.lock();
        let (key, item) = state.by_slashes.range((Excluded(key), Unbounded)).next()?;
        Some((key.clone(), Arc::clone(&item.message)))
    }
}
