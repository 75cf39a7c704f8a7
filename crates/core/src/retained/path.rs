//! Subjects as keys of a sorted map, in which a pattern can skip what it cannot match.

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::subject::Step;
use crate::{Separator, Subject};

/// Ends each word. No UTF-8 has this byte, so all that is below a word lies side by side.
const END_OF_WORD: u8 = 0xFE;
/// In its place, this sorts after all of that.
const PAST_WORD: u8 = 0xFF;

pub(super) type Path = SmallVec<[u8; 32]>;

pub(super) fn path_of(subject: &Subject, separator: Separator) -> Path {
    let words = subject.words(separator);
    words.flat_map(|word| word.iter().copied().chain([END_OF_WORD])).collect()
}

#[derive(Debug, PartialEq)]
pub(super) enum Hint {
    MayMatch,
    /// Nothing matches from here to just before this path.
    SkipTo(Path),
    /// Nor does anything after it.
    Stop,
}

pub(super) fn hint(steps: &[Step<'_>], path: &[u8]) -> Hint {
    let mut words = path.split_inclusive(|&byte| byte == END_OF_WORD);
    let mut agreed = 0;
    for step in steps {
        match (step, words.next()) {
            (Step::AnyWords, _) => return Hint::MayMatch,
            (Step::AnyWord, None) => {
                return Hint::SkipTo(path.iter().copied().chain([0]).collect());
            }
            (Step::AnyWord, Some(word)) => agreed += word.len(),
            (Step::Word(wanted), word) => {
                let (word, wanted) =
                    (word.unwrap_or_default(), wanted.bytes().chain([END_OF_WORD]));
                match word.iter().copied().cmp(wanted.clone()) {
                    Ordering::Equal => agreed += word.len(),
                    Ordering::Less => {
                        return Hint::SkipTo(
                            path[..agreed].iter().copied().chain(wanted).collect(),
                        );
                    }
                    Ordering::Greater => return past(&path[..agreed]),
                }
            }
        }
    }
    if agreed == path.len() { Hint::MayMatch } else { past(&path[..agreed]) }
}

fn past(parent: &[u8]) -> Hint {
    if parent.is_empty() { Hint::Stop } else { Hint::SkipTo(past_last_word(parent)) }
}

/// Sorts after a path that has words, and all that is below it.
pub(super) fn past_last_word(path: &[u8]) -> Path {
    path[..path.len() - 1].iter().copied().chain([PAST_WORD]).collect()
}

/// The first word, and the path of the others.
pub(super) fn split_word(path: &[u8]) -> Option<(&str, &[u8])> {
    let end = path.iter().position(|&byte| byte == END_OF_WORD)?;
    Some((str::from_utf8(&path[..end]).ok()?, &path[end + 1..]))
}
