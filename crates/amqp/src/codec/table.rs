//! Field tables, with the type tags that RabbitMQ's errata to the specification give.

use std::fmt;

use bytes::BufMut;
use nom::Parser;
use nom::combinator::consumed;
use nom::number::complete::{
    be_f32, be_f64, be_i8, be_i16, be_i32, be_i64, be_u8, be_u16, be_u32, be_u64,
};
use warren_core::{Error, Limits, Name, Table, Value};

use super::field::{Field, LongBytes, ShortBytes};
use super::{MALFORMED, Parsed};

/// How deep tables and arrays may nest, whatever the settings say. It bounds recursion.
pub(crate) const DEPTH_MAX: usize = 128;
/// A type and a length.
const LEVEL_BYTES_MIN: usize = 5;

/// The entries of a table, checked but still encoded. Most tables only pass through.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct FieldTable<'a>(pub &'a [u8]);

impl<'a> FieldTable<'a> {
    /// Reads entries that have no length in front of them.
    pub(crate) fn from_entries(entries: &'a [u8]) -> Option<Self> {
        Shallow::Table(entries).is_valid(DEPTH_MAX).then_some(Self(entries))
    }

    /// Looks only at a table that is long enough to be too deep.
    #[inline]
    pub(crate) fn check_depth(self, limits: &Limits) -> Result<(), Error> {
        match self.0.len() / LEVEL_BYTES_MIN < limits.depth_max.into() {
            true => Ok(()),
            false => limits.check_depth(Shallow::Table(self.0).depth()),
        }
    }

    pub(crate) fn decode(self) -> Table {
        let decode = |(name, value): (ShortBytes<'_>, Shallow<'_>)| {
            (Name::from(String::from_utf8_lossy(name.0)), value.decode())
        };
        items(self.0, entry).flatten().map(decode).collect()
    }

    /// Decodes only the first entry of this name.
    pub fn get(self, name: &str) -> Option<Value> {
        let [value] = self.pick([name]);
        value
    }

    /// The same for several names, in one pass.
    pub(crate) fn pick<const N: usize>(self, names: [&str; N]) -> [Option<Value>; N] {
        let mut picked = [const { None }; N];
        for (name, value) in items(self.0, entry).flatten() {
            if let Some(index) = names.iter().position(|it| it.as_bytes() == name.0) {
                picked[index].get_or_insert_with(|| value.decode());
            }
        }
        picked
    }

    /// The other entries, still as they were encoded.
    pub(crate) fn without(self, is_unwanted: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let mut kept = Vec::with_capacity(self.0.len());
        for (bytes, (name, _)) in items(self.0, |input| consumed(entry).parse(input)).flatten() {
            if !is_unwanted(name.0) {
                kept.extend_from_slice(bytes);
            }
        }
        kept
    }

    /// Each entry as it is encoded.
    pub(crate) fn entries(self) -> impl Iterator<Item = &'a [u8]> {
        items(self.0, |input| consumed(entry).parse(input)).flatten().map(|(bytes, _)| bytes)
    }
}

impl<'a> Field<'a> for FieldTable<'a> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        LongBytes::parse.map_opt(|entries| Self::from_entries(entries.0)).parse(input)
    }

    fn write(&self, out: &mut impl BufMut) {
        LongBytes(self.0).write(out);
    }
}

impl fmt::Debug for FieldTable<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.decode().iter().map(|(name, it)| (name, it))).finish()
    }
}

/// A value whose contents, if it has any, are not parsed yet.
enum Shallow<'a> {
    Scalar(Value),
    String(&'a [u8]),
    Bytes(&'a [u8]),
    Array(&'a [u8]),
    Table(&'a [u8]),
}

impl Shallow<'_> {
    fn is_valid(&self, depth_left: usize) -> bool {
        let is_valid = |item: Option<Shallow<'_>>| {
            depth_left > 0 && item.is_some_and(|value| value.is_valid(depth_left - 1))
        };
        match self {
            Self::Array(bytes) => items(bytes, value).all(is_valid),
            Self::Table(bytes) => items(bytes, entry).all(|it| is_valid(it.map(|(_, it)| it))),
            _ => true,
        }
    }

    fn depth(self) -> usize {
        let within = match self {
            Self::Array(bytes) => items(bytes, value).flatten().map(Shallow::depth).max(),
            Self::Table(bytes) => items(bytes, entry).flatten().map(|(_, it)| it.depth()).max(),
            _ => return 0,
        };
        1 + within.unwrap_or(0)
    }

    fn decode(self) -> Value {
        match self {
            Self::Scalar(value) => value,
            Self::String(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| Value::Bytes(bytes.to_vec()), Value::from)
            }
            Self::Bytes(bytes) => Value::Bytes(bytes.to_vec()),
            Self::Array(bytes) => {
                Value::Array(items(bytes, value).flatten().map(Shallow::decode).collect())
            }
            Self::Table(bytes) => Value::Table(FieldTable(bytes).decode()),
        }
    }
}

/// The items that fill `input`, ending with a `None` if one of them is malformed.
fn items<'a, T>(
    mut input: &'a [u8],
    parse: impl Fn(&'a [u8]) -> Parsed<'a, T>,
) -> impl Iterator<Item = Option<T>> {
    std::iter::from_fn(move || {
        let item = (!input.is_empty()).then(|| parse(input).ok())?;
        input = item.as_ref().map_or(&[], |(rest, _)| rest);
        Some(item.map(|(_, item)| item))
    })
}

fn entry(input: &[u8]) -> Parsed<'_, (ShortBytes<'_>, Shallow<'_>)> {
    (ShortBytes::parse, value).parse(input)
}

fn value(input: &[u8]) -> Parsed<'_, Shallow<'_>> {
    fn integer(integer: impl Into<i64>) -> Shallow<'static> {
        Shallow::Scalar(Value::Integer(integer.into()))
    }
    fn float(float: impl Into<f64>) -> Shallow<'static> {
        Shallow::Scalar(Value::Float(float.into().into()))
    }
    let (input, tag) = be_u8(input)?;
    match tag {
        b'V' => Ok((input, Shallow::Scalar(Value::Void))),
        b't' => be_u8.map(|flag| Shallow::Scalar(Value::Bool(flag != 0))).parse(input),
        b'b' => be_i8.map(integer).parse(input),
        b'B' => be_u8.map(integer).parse(input),
        b's' => be_i16.map(integer).parse(input),
        b'u' => be_u16.map(integer).parse(input),
        b'I' => be_i32.map(integer).parse(input),
        b'i' => be_u32.map(integer).parse(input),
        b'l' | b'L' => be_i64.map(integer).parse(input),
        b'f' => be_f32.map(float).parse(input),
        b'd' => be_f64.map(float).parse(input),
        b'D' => (be_u8, be_u32)
            .map(|(scale, digits)| Shallow::Scalar(Value::Decimal { scale, digits }))
            .parse(input),
        b'T' => be_u64.map(|seconds| Shallow::Scalar(Value::Timestamp(seconds))).parse(input),
        b'S' => LongBytes::parse.map(|it| Shallow::String(it.0)).parse(input),
        b'x' => LongBytes::parse.map(|it| Shallow::Bytes(it.0)).parse(input),
        b'A' => LongBytes::parse.map(|it| Shallow::Array(it.0)).parse(input),
        b'F' => LongBytes::parse.map(|it| Shallow::Table(it.0)).parse(input),
        _ => Err(MALFORMED),
    }
}

/// The entries of a table, for a [`FieldTable`] to point to.
pub fn encode_table(table: &Table) -> Vec<u8> {
    let mut out = vec![];
    table.distinct().for_each(|(name, value)| write_entry(name, value, &mut out));
    out
}

pub(crate) fn write_entry(name: &str, value: &Value, out: &mut Vec<u8>) {
    name.write(out);
    write_value(value, out);
}

fn write_value(value: &Value, out: &mut Vec<u8>) {
    fn tagged<'a>(tag: u8, field: impl Field<'a>, out: &mut Vec<u8>) {
        out.push(tag);
        field.write(out);
    }
    match value {
        Value::Void => out.push(b'V'),
        Value::Bool(flag) => tagged(b't', u8::from(*flag), out),
        Value::Integer(integer) => tagged(b'l', integer.cast_unsigned(), out),
        Value::Float(float) => tagged(b'd', float.0.to_bits(), out),
        Value::Decimal { scale, digits } => {
            tagged(b'D', *scale, out);
            digits.write(out);
        }
        Value::Timestamp(seconds) => tagged(b'T', *seconds, out),
        Value::Text(text) => tagged(b'S', LongBytes(text.as_bytes()), out),
        // Not `x`: some clients cannot read that, and all take a long string that is not text.
        Value::Bytes(bytes) => tagged(b'S', LongBytes(bytes), out),
        Value::Array(values) => {
            let mut items = vec![];
            values.iter().for_each(|value| write_value(value, &mut items));
            tagged(b'A', LongBytes(&items), out);
        }
        Value::Table(table) => tagged(b'F', LongBytes(&encode_table(table)), out),
    }
}
