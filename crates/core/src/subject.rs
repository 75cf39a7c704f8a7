//! What a message is about, and the patterns that select it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Separator {
    /// `plant.7.temp`, with the wildcards `*` and `#`.
    Dot,
    /// `plant/7/temp`, with the wildcards `+` and `#`.
    Slash,
}

impl Separator {
    const fn as_char(self) -> char {
        match self {
            Self::Dot => '.',
            Self::Slash => '/',
        }
    }
}

/// A routing key or topic. It keeps its own separator, so that `a/v1.2` stays two levels for
/// those who also use slashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub text: Name,
    pub separator: Separator,
}

impl Subject {
    #[inline]
    pub fn dotted(text: impl Into<Name>) -> Self {
        Self { text: text.into(), separator: Separator::Dot }
    }

    pub fn slashed(text: impl Into<Name>) -> Self {
        Self { text: text.into(), separator: Separator::Slash }
    }

    /// Whether the text can be a slashed subject: wildcards and NUL are not part of one.
    #[inline]
    pub fn is_valid_topic(text: &str) -> bool {
        !text.is_empty() && !text.bytes().any(|byte| matches!(byte, b'+' | b'#' | 0))
    }

    /// The subject as it is written for somebody who uses `separator`.
    #[inline(always)]
    pub fn written_with(&self, separator: Separator) -> Cow<'_, str> {
        if separator == self.separator {
            self.text.as_str().into()
        } else {
            self.translated(separator).into()
        }
    }

    fn translated(&self, separator: Separator) -> String {
        let (from, to) = (self.separator.as_char(), separator.as_char());
        self.text.replace(from, to.encode_utf8(&mut [0; 4]))
    }

    /// The words of `written_with(separator)`, without making that text.
    #[inline]
    pub(crate) fn words(&self, separator: Separator) -> impl Iterator<Item = &[u8]> {
        let (ours, theirs) = (self.separator.as_char() as u8, separator.as_char() as u8);
        let words = self.text.as_bytes().split(move |&byte| byte == ours || byte == theirs);
        // An empty subject has no words, rather than one empty word.
        words.skip(usize::from(self.text.is_empty()))
    }
}

/// A binding key or topic filter. Its wildcards mean something only to a topic exchange.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern {
    pub(crate) separator: Separator,
    pub(crate) text: Name,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step<'a> {
    Word(&'a str),
    AnyWord,
    /// Zero or more words.
    AnyWords,
}

impl Pattern {
    pub fn dotted(text: impl Into<Name>) -> Self {
        Self { separator: Separator::Dot, text: text.into() }
    }

    /// `None` unless each wildcard is a whole level and `#` is the last one.
    pub fn slashed(text: &str) -> Option<Self> {
        let mut levels = text.rsplit('/');
        let is_one_level = |level: &str| level == "+" || !level.contains(['+', '#', '\0']);
        let is_valid = !text.is_empty()
            && levels.next().is_some_and(|last| last == "#" || is_one_level(last))
            && levels.all(is_one_level);
        is_valid.then(|| Self { separator: Separator::Slash, text: text.into() })
    }

    pub fn separator(&self) -> Separator {
        self.separator
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The binding key that RabbitMQ would have for it.
    pub fn as_key(&self) -> Cow<'_, str> {
        match self.separator {
            Separator::Dot => Cow::Borrowed(&self.text),
            Separator::Slash => Cow::Owned(self.text.replace('/', ".").replace('+', "*")),
        }
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split(self.separator.as_char()).skip(usize::from(self.text.is_empty()))
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.words().map(|word| match (word, self.separator) {
            ("*", Separator::Dot) | ("+", Separator::Slash) => Step::AnyWord,
            ("#", _) => Step::AnyWords,
            _ => Step::Word(word),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn translation_replaces_only_the_subjects_own_separator() {
        let topic = Subject::slashed("a//v1.2");
        assert_eq!(topic.written_with(Separator::Slash), "a//v1.2");
        assert_eq!(topic.written_with(Separator::Dot), "a..v1.2");
        let key = Subject::dotted("a.b/c");
        assert_eq!(key.written_with(Separator::Dot), "a.b/c");
        assert_eq!(key.written_with(Separator::Slash), "a/b/c");
    }

    #[test]
    fn a_slashed_wildcard_is_a_whole_level() {
        for filter in ["#", "+", "/", "a/+/b/#", "+/+", "a*/b.c", "é/#"] {
            assert!(Pattern::slashed(filter).is_some(), "{filter}");
        }
        for filter in ["", "a+/b", "a/#/b", "a#", "a/++", "#/", "a\0"] {
            assert!(Pattern::slashed(filter).is_none(), "{filter:?}");
        }
    }
}
