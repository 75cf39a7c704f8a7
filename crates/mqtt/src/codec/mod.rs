//! Packets to values and back. Parsing borrows from the input.

pub mod packet;
pub(crate) mod primitive;
pub mod properties;
pub(crate) mod write;

#[cfg(test)]
mod mqttbytes_faults;
#[cfg(test)]
pub(crate) mod tests;

use mqttbytes::v5::DisconnectReasonCode;
use nom::error::{ErrorKind, ParseError};

/// Reason codes from here up report a failure.
pub const FIRST_FAILURE_CODE: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// 3.1, which differs from the next in a few flags.
    V31,
    /// 3.1.1.
    V3,
    V5,
}

impl Version {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::V31 => "3.1",
            Self::V3 => "3.1.1",
            Self::V5 => "5.0",
        }
    }
}

/// A breach of the protocol, which knows its reason code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Violation(pub DisconnectReasonCode, pub &'static str);

impl Violation {
    pub(crate) const fn malformed(what: &'static str) -> Self {
        Self(DisconnectReasonCode::MalformedPacket, what)
    }

    pub(crate) const fn protocol(what: &'static str) -> Self {
        Self(DisconnectReasonCode::ProtocolError, what)
    }

    fn fail<'a, T>(self) -> Parsed<'a, T> {
        Err(nom::Err::Failure(self))
    }
}

const CUT_SHORT: Violation = Violation::malformed("a field runs past the end of its packet");

impl<I> ParseError<I> for Violation {
    fn from_error_kind(_: I, _: ErrorKind) -> Self {
        CUT_SHORT
    }

    fn append(_: I, _: ErrorKind, other: Self) -> Self {
        other
    }
}

type Parsed<'a, T> = nom::IResult<&'a [u8], T, Violation>;
