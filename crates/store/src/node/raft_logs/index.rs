//! What the edits in the files add up to, and where its entries lie.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The body of a frame. It is stored by the positions of its variants and fields.
#[derive(Serialize, Deserialize)]
pub(crate) enum Item<'a> {
    Append {
        log: u64,
        index: u64,
        #[serde(with = "serde_bytes")]
        entry: &'a [u8],
    },
    Remove {
        log: u64,
        indexes: Range<u64>,
    },
    Note {
        name: &'a str,
        #[serde(borrow, with = "serde_bytes")]
        value: Option<&'a [u8]>,
    },
    /// The edits since the last one count from here on. No file before `first_file` is needed.
    End {
        first_file: u64,
    },
    /// The last of a file that has a successor.
    Seal,
}

/// A file's number, and a frame in it.
pub(super) type Place = (u64, Range<u64>);

/// An edit that has been written, without its entry.
pub(super) enum Placed {
    Entry((u64, u64), Place),
    Removal(u64, Range<u64>),
    Note(String, Option<(Vec<u8>, Place)>),
}

#[derive(Default)]
pub(super) struct Index {
    /// By log and index.
    pub(super) entries: BTreeMap<(u64, u64), Place>,
    pub(super) notes: BTreeMap<String, (Vec<u8>, Place)>,
    /// How much of each file is still needed.
    pub(super) live_bytes: BTreeMap<u64, u64>,
}

impl Item<'_> {
    /// `None` if it is no edit.
    pub(super) fn at(&self, place: Place) -> Option<Placed> {
        Some(match *self {
            Self::Append { log, index, .. } => Placed::Entry((log, index), place),
            Self::Remove { log, ref indexes } => Placed::Removal(log, indexes.clone()),
            Self::Note { name, value } => {
                Placed::Note(name.into(), value.map(|it| (it.into(), place)))
            }
            Self::End { .. } | Self::Seal => return None,
        })
    }
}

impl Index {
    pub(super) fn apply(&mut self, edit: Placed) {
        let (added, dropped): (_, Vec<Place>) = match edit {
            Placed::Entry(key, place) => {
                (Some(place.clone()), self.entries.insert(key, place).into_iter().collect())
            }
            Placed::Removal(log, Range { start, end }) => {
                let removed =
                    self.entries.extract_if((log, start)..(log, end.max(start)), |_, _| true);
                (None, removed.map(|(_, place)| place).collect())
            }
            Placed::Note(name, note) => {
                let (old, place) = (self.notes.remove(&name), note.as_ref().map(|it| it.1.clone()));
                self.notes.extend(note.map(|note| (name, note)));
                (place, old.into_iter().map(|it| it.1).collect())
            }
        };
        if let Some((file, frame)) = added {
            *self.live_bytes.entry(file).or_default() += frame.end - frame.start;
        }
        for (file, frame) in dropped {
            *self.live_bytes.entry(file).or_default() -= frame.end - frame.start;
        }
    }

    pub(super) fn places_in(&self, file: u64) -> Vec<Place> {
        let all = self.entries.values().chain(self.notes.values().map(|(_, place)| place));
        let mut places = Vec::from_iter(all.filter(|place| place.0 == file).cloned());
        places.sort_unstable_by_key(|place| place.1.start);
        places
    }
}
