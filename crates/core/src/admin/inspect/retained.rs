//! An exchange's retained messages. A search takes as long as it has messages to pass over.

use std::iter::from_fn;
use std::ops::Range;
use std::sync::Arc;

use super::{Inspector, page_of};
use crate::limits::{check_key, check_pattern};
use crate::retained::{Level, Shelf};
use crate::routing::Sieve;
use crate::{Action, Error, Message, Name, Pattern, status};

/// How many removals share a record.
const REMOVALS_PER_RECORD: u64 = 1024;

/// A topic that has a retained message, or some below it.
pub struct Branch {
    /// Its last level.
    pub name: Name,
    pub message: Option<Arc<Message>>,
    pub has_children: bool,
}

impl Inspector {
    /// In the order of their subjects.
    pub fn retained(
        &self,
        exchange: &str,
        pattern: Option<Pattern>,
        range: Range<u64>,
    ) -> Result<Vec<Arc<Message>>, Error> {
        pattern.iter().try_for_each(check_pattern)?;
        let (shelf, sieve) = (self.shelf(Action::Read, exchange)?, Sieve::new(pattern));
        let found = shelf.iter().flat_map(|shelf| search(shelf, &sieve));
        Ok(page_of(found.filter(|it| self.reads(exchange, it)), range, |it| it.footprint()))
    }

    /// The topics one level below `parent`, or at the top.
    pub fn retained_below(
        &self,
        exchange: &str,
        parent: Option<&str>,
        range: Range<u64>,
    ) -> Result<Vec<Branch>, Error> {
        parent.map_or(Ok(()), check_key)?;
        let Some(shelf) = self.shelf(Action::Read, exchange)? else { return Ok(vec![]) };
        let mut level = Level::below(parent);
        let branches = from_fn(|| shelf.next_branch(&mut level, |it| self.reads(exchange, it)));
        let branches =
            branches.map(|(name, message, has_children)| Branch { name, message, has_children });
        Ok(page_of(branches, range, |it| it.message.as_ref().map_or(0, |it| it.footprint())))
    }

    /// Removes those that it could replace, and tells no subscriber. The future ends when that is
    /// stored, and says how many there were.
    pub fn delete_retained(
        &self,
        exchange: &str,
        pattern: Pattern,
    ) -> Result<impl Future<Output = Result<u64, Error>> + use<>, Error> {
        check_pattern(&pattern)?;
        let (shelf, sieve) = (self.shelf(Action::Write, exchange)?, Sieve::new(Some(pattern)));
        let (mut courier, mut count) = (self.operator.broker.courier(None), 0);
        for shelf in shelf.iter() {
            for message in search(shelf, &sieve).filter(|it| !status::is_report(it)) {
                let may_write = self.may_write_key(exchange, &message, &self.vhost.topology.read());
                count +=
                    u64::from(may_write && courier.withdraw(&self.vhost.name, shelf, &message));
                if count.is_multiple_of(REMOVALS_PER_RECORD) {
                    courier.journal.flush();
                }
            }
        }
        // Now, since the future may be dropped.
        courier.journal.flush();
        Ok(async move { courier.settle().await.map(|()| count) })
    }

    /// The default exchange has none.
    fn shelf(&self, action: Action, exchange: &str) -> Result<Option<Arc<Shelf>>, Error> {
        self.check_exchange(action, exchange)?;
        Ok(self.vhost.topology.read().named_exchange(exchange)?.map(|it| Arc::clone(&it.shelf)))
    }

    fn reads(&self, exchange: &str, message: &Message) -> bool {
        self.rights.are_all() || self.may_read_key(exchange, message, &self.vhost.topology.read())
    }
}

/// It locks the shelf for one message at a time.
fn search(shelf: &Shelf, sieve: &Sieve) -> impl Iterator<Item = Arc<Message>> {
    let (mut cursor, (steps, separator)) = (shelf.cursor(), sieve.steps());
    let advance = move || {
        let cursor = cursor.as_mut().filter(|cursor| !cursor.is_at_end())?;
        Some(shelf.advance(cursor, &steps, separator))
    };
    from_fn(advance).flatten().filter(|message| sieve.passes(&message.subject))
}
