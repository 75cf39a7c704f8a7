//! The properties in a content header.

use std::fmt;

use bytes::BufMut;
use warren_core::Table;

use super::field::{Field, ShortBytes};
use super::table::{FieldTable, encode_table};
use super::{MALFORMED, Parsed};

/// Each row gives the bit that says whether the property is there.
macro_rules! properties {
    ($($bit:literal $name:ident: $type:ty,)*) => {
        #[derive(Clone, Default, PartialEq)]
        pub struct BasicProperties<'a> {
            $(pub $name: Option<$type>,)*
        }

        impl<'a> Field<'a> for BasicProperties<'a> {
            #[inline]
            fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
                let (input, present) = u16::parse(input)?;
                // They announce properties that do not exist, which a consumer could not read.
                if present & 0b11 != 0 {
                    return Err(MALFORMED);
                }
                $(let (input, $name) = parse_if(present >> $bit & 1 == 1, input)?;)*
                Ok((input, Self { $($name,)* }))
            }

            fn write(&self, out: &mut impl BufMut) {
                ($(u16::from(self.$name.is_some()) << $bit)|*).write(out);
                $(self.$name.inspect(|value| value.write(out));)*
            }
        }

        impl BasicProperties<'_> {
            /// Takes from `other` the properties that it lacks.
            pub fn or(self, other: Self) -> Self {
                Self { $($name: self.$name.or(other.$name),)* }
            }
        }

        impl fmt::Debug for BasicProperties<'_> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut present = formatter.debug_struct("BasicProperties");
                $(self.$name.inspect(|value| _ = present.field(stringify!($name), value));)*
                present.finish()
            }
        }
    };
}

properties! {
    15 content_type: ShortBytes<'a>,
    14 content_encoding: ShortBytes<'a>,
    13 headers: FieldTable<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: ShortBytes<'a>,
    9 reply_to: ShortBytes<'a>,
    8 expiration: ShortBytes<'a>,
    7 message_id: ShortBytes<'a>,
    6 timestamp: u64,
    5 kind: ShortBytes<'a>,
    4 user_id: ShortBytes<'a>,
    3 app_id: ShortBytes<'a>,
    2 cluster_id: ShortBytes<'a>,
}

pub const TRANSIENT: u8 = 1;
pub const PERSISTENT: u8 = 2;

impl<'a> BasicProperties<'a> {
    /// `None` unless the bytes are exactly one set of properties.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        match Self::parse(bytes) {
            Ok(([], properties)) => Some(properties),
            _ => None,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![];
        self.write(&mut bytes);
        bytes
    }

    /// `added` replace the headers of their names. The rest keep their order, types and widths.
    pub fn encode_with(self, added: &Table) -> Vec<u8> {
        let is_replaced = |name: &[u8]| added.iter().any(|(added, _)| added.as_bytes() == name);
        let mut headers = self.headers.unwrap_or_default().without(is_replaced);
        headers.extend(encode_table(added));
        let has_table = self.headers.is_some() || !headers.is_empty();
        BasicProperties { headers: has_table.then_some(FieldTable(&headers)), ..self }.encode()
    }
}

#[inline(always)]
fn parse_if<'a, F: Field<'a>>(is_present: bool, input: &'a [u8]) -> Parsed<'a, Option<F>> {
    if is_present { F::parse(input).map(|(rest, it)| (rest, Some(it))) } else { Ok((input, None)) }
}
