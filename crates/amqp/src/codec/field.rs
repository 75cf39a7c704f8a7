//! The types of which methods and properties are made.

use std::fmt;

use bytes::BufMut;
use nom::Parser;
use nom::combinator::map_opt;
use nom::multi::length_data;
use nom::number::complete::{be_u8, be_u16, be_u32, be_u64};

use super::Parsed;

pub(crate) const SHORT_STRING_BYTES_MAX: usize = 255;

pub(crate) trait Field<'a>: Sized {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self>;
    fn write(&self, out: &mut impl BufMut);
}

macro_rules! integer_fields {
    ($($integer:ty: $parse:ident),*) => {$(
        impl<'a> Field<'a> for $integer {
            #[inline]
            fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
                $parse(input)
            }

            #[inline]
            fn write(&self, out: &mut impl BufMut) {
                out.put_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integer_fields!(u8: be_u8, u16: be_u16, u32: be_u32, u64: be_u64);

/// A short string in a method, which must be UTF-8. One that is too long is written cut.
impl<'a> Field<'a> for &'a str {
    #[inline(always)]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        map_opt(length_data(be_u8), |bytes| str::from_utf8(bytes).ok()).parse(input)
    }

    #[inline]
    fn write(&self, out: &mut impl BufMut) {
        ShortBytes::cut_from(self).write(out);
    }
}

/// A short string in a property or a table. Clients put binary ids in these.
#[derive(Clone, Copy, PartialEq)]
pub struct ShortBytes<'a>(pub &'a [u8]);

impl<'a> ShortBytes<'a> {
    #[inline]
    pub(crate) fn cut_from(text: &'a str) -> Self {
        Self(&text.as_bytes()[..text.floor_char_boundary(SHORT_STRING_BYTES_MAX)])
    }
}

impl<'a> Field<'a> for ShortBytes<'a> {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        length_data(be_u8).map(Self).parse(input)
    }

    #[inline]
    fn write(&self, out: &mut impl BufMut) {
        u8::try_from(self.0.len()).expect("a short string is short").write(out);
        out.put_slice(self.0);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct LongBytes<'a>(pub &'a [u8]);

impl<'a> Field<'a> for LongBytes<'a> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        length_data(be_u32).map(Self).parse(input)
    }

    fn write(&self, out: &mut impl BufMut) {
        (self.0.len() as u32).write(out);
        out.put_slice(self.0);
    }
}

impl fmt::Debug for ShortBytes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        LongBytes(self.0).fmt(formatter)
    }
}

impl fmt::Debug for LongBytes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.0.escape_ascii())
    }
}
