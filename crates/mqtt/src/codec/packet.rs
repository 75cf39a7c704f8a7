//! Reads packets: those of a client, and for a link, those of a broker.

use mqttbytes::v5::DisconnectReasonCode;
use mqttbytes::{PacketType, QoS};
use nom::Parser;
use nom::combinator::{cond, opt};
use nom::number::complete::{be_u8, be_u16};

use super::primitive::{binary, packet_id, shortest_variable_integer, string, variable_integer};
use super::properties::{Properties, allowed};
use super::{CUT_SHORT, Parsed, Version, Violation};

#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    Connect(Connect<'a>),
    Publish(Publish<'a>),
    PubAck(Acknowledgement<'a>),
    PubRec(Acknowledgement<'a>),
    PubRel(Acknowledgement<'a>),
    PubComp(Acknowledgement<'a>),
    Subscribe { id: u16, properties: Properties<'a>, filters: Vec<Filter<'a>> },
    Unsubscribe { id: u16, properties: Properties<'a>, filters: Vec<&'a str> },
    PingReq,
    Disconnect(Reason<'a>),
}

#[derive(Debug, PartialEq)]
pub struct Connect<'a> {
    pub version: Version,
    /// A Mosquitto bridge says so in the version, and wants no echo and the retain flag as published.
    pub(crate) is_bridge: bool,
    pub(crate) clean_start: bool,
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<Publish<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

#[derive(Debug, PartialEq)]
pub struct Publish<'a> {
    pub duplicate: bool,
    pub qos: QoS,
    pub retain: bool,
    pub topic: &'a str,
    /// Zero at QoS 0, and in a will.
    pub id: u16,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub struct Acknowledgement<'a> {
    pub id: u16,
    pub reason: Reason<'a>,
}

/// The end of a packet, which version 5 may leave out in part or whole.
#[derive(Debug, Default, PartialEq)]
pub struct Reason<'a> {
    pub code: Option<u8>,
    pub properties: Option<Properties<'a>>,
}

#[derive(Debug, PartialEq)]
pub struct Filter<'a> {
    pub text: &'a str,
    pub qos: QoS,
    pub no_local: bool,
    pub(crate) retain_as_published: bool,
    pub(crate) retain_handling: u8,
}

/// In one packet. Each becomes a command that is far larger than the filter.
const FILTERS_MAX: usize = 65_536;

pub(crate) const TOO_LARGE: Violation =
    Violation(DisconnectReasonCode::PacketTooLarge, "a packet is larger than the limit");
pub(crate) const UNKNOWN_VERSION: Violation = Violation::protocol("unsupported protocol version");
const WRONG_FLAGS: Violation = Violation::malformed("a packet has the wrong flags for its type");

/// How much of the packet at the start of the input is there.
pub enum Framing {
    Whole(PacketType, usize),
    /// At least this many more bytes are to come.
    Short(usize),
}

/// Refuses a packet that is longer than `bytes_max` as soon as its fixed header is there.
#[inline]
pub fn frame(input: &[u8], bytes_max: usize) -> Result<Framing, Violation> {
    match mqttbytes::check(input.iter(), bytes_max) {
        Ok(header) => match header.packet_type() {
            Ok(kind) => Ok(Framing::Whole(kind, header.frame_length())),
            Err(mqttbytes::Error::InvalidPacketType(0)) => {
                Err(Violation::malformed("packet type 0"))
            }
            Err(_) if input[0] & 0x0F != 0 => Err(WRONG_FLAGS),
            Err(_) => Err(Violation::protocol("AUTH without an authentication method")),
        },
        Err(mqttbytes::Error::InsufficientBytes(missing)) => Ok(Framing::Short(missing)),
        Err(mqttbytes::Error::PayloadSizeLimitExceeded(_)) => Err(TOO_LARGE),
        Err(_) => Err(Violation::malformed("the remaining length has more than four bytes")),
    }
}

/// The version that the start of a CONNECT names, if that much of it is there.
pub(crate) fn version_of(connect: &[u8]) -> Option<Version> {
    (be_u8, variable_integer, version).parse(connect).ok().map(|(_, (_, _, (version, _)))| version)
}

impl<'a> Packet<'a> {
    /// `bytes` is one packet, with its fixed header.
    #[inline]
    pub fn parse(kind: PacketType, bytes: &'a [u8], version: Version) -> Result<Self, Violation> {
        match packet(kind, bytes, version) {
            Ok(([], packet)) => Ok(packet),
            Ok(_) => Err(Violation::malformed("a packet has bytes after its last field")),
            Err(nom::Err::Error(violation) | nom::Err::Failure(violation)) => Err(violation),
            Err(nom::Err::Incomplete(_)) => Err(CUT_SHORT),
        }
    }
}

/// The identifier of a SUBACK or an UNSUBACK, and its last code, or 0 if it has none.
pub(crate) fn answer(bytes: &[u8]) -> Result<(u16, u8), Violation> {
    let (rest, (_, _, id)) =
        (be_u8, variable_integer, be_u16).parse(bytes).map_err(|_| CUT_SHORT)?;
    Ok((id, rest.last().copied().unwrap_or(0)))
}

#[inline]
fn packet(kind: PacketType, input: &[u8], version: Version) -> Parsed<'_, Packet<'_>> {
    use PacketType as Kind;
    let (input, (first, _)) = match version {
        Version::V31 | Version::V3 => (be_u8, variable_integer).parse(input)?,
        Version::V5 => (be_u8, shortest_variable_integer).parse(input)?,
    };
    let acknowledgement = || {
        let reason = |input| reason(input, version, allowed::ACKNOWLEDGEMENT);
        (packet_id, reason).map(|(id, reason)| Acknowledgement { id, reason })
    };
    // Version 3.1 reserves no flags: those that a packet has no use for may be anything.
    let flags = match (version, kind) {
        (Version::V3 | Version::V5, _) => first & 0x0F,
        (Version::V31, Kind::Publish) if first & 0x06 == 0 => first & 0x01,
        (Version::V31, Kind::Publish) => first & 0x0F,
        (Version::V31, Kind::PubRel | Kind::Subscribe | Kind::Unsubscribe) => 2,
        (Version::V31, _) => 0,
    };
    match (kind, flags) {
        (Kind::Publish, flags) => publish(input, flags, version),
        (Kind::PubAck, 0) => acknowledgement().map(Packet::PubAck).parse(input),
        (Kind::PubRec, 0) => acknowledgement().map(Packet::PubRec).parse(input),
        (Kind::PubRel, 2) => acknowledgement().map(Packet::PubRel).parse(input),
        (Kind::PubComp, 0) => acknowledgement().map(Packet::PubComp).parse(input),
        (Kind::Connect, 0) => connect.map(Packet::Connect).parse(input),
        (Kind::Subscribe, 2) => {
            let (input, id) = packet_id(input)?;
            let (input, properties) = properties(input, version, allowed::SUBSCRIBE)?;
            let (input, filters) = one_or_more(input, |input| filter(input, version))?;
            Ok((input, Packet::Subscribe { id, properties, filters }))
        }
        (Kind::Unsubscribe, 2) => {
            let (input, id) = packet_id(input)?;
            let (input, properties) = properties(input, version, allowed::UNSUBSCRIBE)?;
            let (input, filters) = one_or_more(input, string)?;
            Ok((input, Packet::Unsubscribe { id, properties, filters }))
        }
        (Kind::PingReq, 0) => Ok((input, Packet::PingReq)),
        (Kind::Disconnect, 0) => {
            let (input, reason) = reason(input, version, allowed::DISCONNECT)?;
            Ok((input, Packet::Disconnect(reason)))
        }
        (Kind::ConnAck | Kind::SubAck | Kind::UnsubAck | Kind::PingResp, _) => {
            Violation::protocol("a packet that only a server may send").fail()
        }
        _ => WRONG_FLAGS.fail(),
    }
}

#[inline]
fn publish(input: &[u8], flags: u8, version: Version) -> Parsed<'_, Packet<'_>> {
    let (duplicate, retain) = (flags & 8 != 0, flags & 1 != 0);
    let (input, qos) = qos(input, flags >> 1)?;
    if duplicate && qos == QoS::AtMostOnce {
        return Violation::malformed("DUP is set at QoS 0").fail();
    }
    let (input, (topic, id)) = (string, cond(qos != QoS::AtMostOnce, packet_id)).parse(input)?;
    let (payload, properties) = properties(input, version, allowed::PUBLISH)?;
    let id = id.unwrap_or(0);
    Ok((&[], Packet::Publish(Publish { duplicate, qos, retain, topic, id, properties, payload })))
}

/// With whether the client is a bridge.
fn version(input: &[u8]) -> Parsed<'_, (Version, bool)> {
    let (input, (name, level)) = (string, be_u8).parse(input)?;
    let version = match (name, level) {
        ("MQIsdp", 3 | 0x83) => Version::V31,
        ("MQTT", 4 | 0x84) => Version::V3,
        ("MQTT", 5) => Version::V5,
        ("MQIsdp" | "MQTT", _) => return UNKNOWN_VERSION.fail(),
        _ => return Violation::malformed("the protocol name is not MQTT").fail(),
    };
    Ok((input, (version, level >= 0x80)))
}

fn connect(input: &[u8]) -> Parsed<'_, Connect<'_>> {
    let (input, ((version, is_bridge), flags, keep_alive)) =
        (version, be_u8, be_u16).parse(input)?;
    let [reserved, clean_start, has_will, _, _, retain, has_password, has_user] =
        std::array::from_fn(|bit| flags >> bit & 1 == 1);
    let (input, qos) = qos(input, flags >> 3)?;
    // Version 3.1 lets the will's flags be anything if there is none.
    let is_will_consistent =
        has_will || version == Version::V31 || (qos == QoS::AtMostOnce && !retain);
    let is_login_consistent = has_user || !has_password || version == Version::V5;
    if reserved || !is_will_consistent || !is_login_consistent {
        return Violation::malformed("the connect flags contradict each other").fail();
    }
    let (input, connect_properties) = properties(input, version, allowed::CONNECT)?;
    let will = (|input| properties(input, version, allowed::WILL), string, binary).map(
        |(properties, topic, payload)| Publish {
            duplicate: false,
            qos,
            retain,
            topic,
            id: 0,
            properties,
            payload,
        },
    );
    let (input, (client_id, will)) = (string, cond(has_will, will)).parse(input)?;
    // In version 3.1 the end of the packet overrules these two flags.
    let is_due = |flag: bool, rest: &[u8]| flag && !(version == Version::V31 && rest.is_empty());
    let (input, user) = cond(is_due(has_user, input), string).parse(input)?;
    let (input, password) = cond(is_due(has_password, input), binary).parse(input)?;
    let properties = connect_properties;
    Ok((
        input,
        Connect {
            version,
            is_bridge,
            clean_start,
            keep_alive,
            properties,
            client_id,
            will,
            user,
            password,
        },
    ))
}

fn filter(input: &[u8], version: Version) -> Parsed<'_, Filter<'_>> {
    let (input, (text, options)) = (string, be_u8).parse(input)?;
    let (no_local, retain_as_published) = (options & 4 != 0, options & 8 != 0);
    let retain_handling = options >> 4;
    if retain_handling > 3 || (version != Version::V5 && options > 2) {
        return Violation::malformed("reserved subscription options are set").fail();
    }
    if retain_handling == 3 || options & 3 == 3 {
        return Violation::protocol("a subscription option has the value 3").fail();
    }
    let (input, qos) = qos(input, options)?;
    Ok((input, Filter { text, qos, no_local, retain_as_published, retain_handling }))
}

fn reason<'a>(input: &'a [u8], version: Version, allowed: &[u8]) -> Parsed<'a, Reason<'a>> {
    if version != Version::V5 {
        return Ok((input, Reason::default()));
    }
    let (input, code) = opt(be_u8).parse(input)?;
    let (input, properties) =
        cond(!input.is_empty(), |input| Properties::parse(input, allowed)).parse(input)?;
    Ok((input, Reason { code, properties }))
}

#[inline]
fn properties<'a>(input: &'a [u8], version: Version, allowed: &[u8]) -> Parsed<'a, Properties<'a>> {
    match version {
        Version::V31 | Version::V3 => Ok((input, Properties::default())),
        Version::V5 => Properties::parse(input, allowed),
    }
}

/// The QoS in the two lowest of `bits`.
#[inline]
fn qos(input: &[u8], bits: u8) -> Parsed<'_, QoS> {
    mqttbytes::qos(bits & 3).map_or(Violation::malformed("QoS 3").fail(), |qos| Ok((input, qos)))
}

fn one_or_more<'a, T>(
    mut input: &'a [u8],
    item: impl Fn(&'a [u8]) -> Parsed<'a, T>,
) -> Parsed<'a, Vec<T>> {
    if input.is_empty() {
        return Violation::protocol("a packet has no topic filter").fail();
    }
    let mut items = vec![];
    while !input.is_empty() {
        if items.len() == FILTERS_MAX {
            let code = DisconnectReasonCode::QuotaExceeded;
            return Violation(code, "a packet has more than 65,536 topic filters").fail();
        }
        let (rest, parsed) = item(input)?;
        items.push(parsed);
        input = rest;
    }
    Ok((input, items))
}
