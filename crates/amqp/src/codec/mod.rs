//! Frames to values and back. Parsing borrows from the input, and allocates nothing.

pub(crate) mod field;
pub(crate) mod frame;
pub(crate) mod method;
pub(crate) mod properties;
pub(crate) mod table;

#[cfg(test)]
mod tests;

/// Whoever calls a parser knows what it was reading, which is all that an error could add.
type Parsed<'a, T> = nom::IResult<&'a [u8], T, ()>;

const MALFORMED: nom::Err<()> = nom::Err::Error(());
