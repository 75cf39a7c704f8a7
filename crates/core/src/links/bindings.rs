//! Following an exchange's bindings, at the cost of what changes and not of what there is.

use std::collections::btree_map::{BTreeMap, Entry};
use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;

use crate::{Binding, Name, Table, status};

/// What a binding asks for, whatever its destination: its dotted key and its arguments.
pub type Interest = (Name, Table);

pub struct BindingWatch(Arc<Mutex<News>>);

/// Locked last.
#[derive(Debug, Default)]
struct News {
    /// By how many each interest's bindings have grown. None is 0.
    growth: BTreeMap<Interest, i64>,
    is_over: bool,
    waker: Option<Waker>,
}

/// Those of one exchange.
#[derive(Debug, Default)]
pub(crate) struct BindingWatches(Vec<Weak<Mutex<News>>>);

impl BindingWatch {
    /// By how many the bindings of each interest have grown since the last call, which for the first
    /// is all that there are. `None` once the exchange is gone. Wakes `waker` at the next change.
    pub fn take(&self, waker: &Waker) -> Option<BTreeMap<Interest, i64>> {
        let mut news = self.0.lock();
        news.waker = Some(waker.clone());
        (!news.is_over).then(|| mem::take(&mut news.growth))
    }
}

impl News {
    fn note(&mut self, binding: &Binding, growth: i64) {
        // Each broker has its own `$SYS`.
        if status::is_listener(binding) {
            return;
        }
        match self.growth.entry((binding.pattern.as_key().into(), binding.arguments.clone())) {
            Entry::Occupied(entry) if *entry.get() == -growth => drop(entry.remove()),
            entry => *entry.or_default() += growth,
        }
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl BindingWatches {
    pub(crate) fn add<'a>(&mut self, present: impl Iterator<Item = &'a Binding>) -> BindingWatch {
        let mut news = News::default();
        present.for_each(|binding| news.note(binding, 1));
        let watch = BindingWatch(Arc::new(news.into()));
        self.0.retain(|news| news.strong_count() > 0);
        self.0.push(Arc::downgrade(&watch.0));
        watch
    }

    pub(crate) fn note(&self, binding: &Binding, growth: i64) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|it| it.lock().note(binding, growth));
    }
}

impl Drop for BindingWatches {
    fn drop(&mut self) {
        for news in self.0.iter().filter_map(Weak::upgrade) {
            let mut news = news.lock();
            news.is_over = true;
            news.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}
