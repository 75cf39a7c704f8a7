//! Why a binding that does not match a message almost does.

mod headers;
mod keys;

pub(crate) use self::headers::Headers;
pub(crate) use self::keys::Key;

/// The likelier a mistake is to be the cause, the earlier it comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slip {
    Separator,
    Case,
    Whitespace,
    Wildcard,
    HeaderType,
    HeaderName,
    /// Another mark stands where a separator belongs, or the reverse.
    Punctuation,
    OneWord,
    Spelling,
    Length,
    /// The key has one more word in front.
    Prefix,
    HeaderValue,
    HeaderMissing,
}

/// All that would have to be put right, each with a sentence. It is never empty.
pub(crate) type Diagnosis = Vec<(Slip, String)>;
