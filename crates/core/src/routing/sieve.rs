//! One pattern, for somebody who looks at messages without binding a queue.

use super::find_in;
use super::trie::Trie;
use crate::subject::Step;
use crate::{Pattern, Separator, Subject};

/// It matches as a binding of a topic exchange would. Without a pattern it passes all.
#[derive(Debug)]
pub struct Sieve(Option<(Pattern, Trie<()>)>);

impl Sieve {
    pub fn new(pattern: Option<Pattern>) -> Self {
        Self(pattern.map(|pattern| {
            let mut trie = Trie::default();
            trie.insert(pattern.steps());
            (pattern, trie)
        }))
    }

    pub fn passes(&self, subject: &Subject) -> bool {
        let Some((pattern, trie)) = &self.0 else { return true };
        let mut passes = false;
        find_in(trie, pattern.separator, subject, &mut |()| passes = true);
        passes
    }

    pub(crate) fn steps(&self) -> (Vec<Step<'_>>, Separator) {
        match &self.0 {
            Some((pattern, _)) => (pattern.steps().collect(), pattern.separator),
            None => (vec![Step::AnyWords], Separator::Slash),
        }
    }
}
