//! The kinds of value that settings have. Each is read from text, in the file as in a variable.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::{ByteSize, GIB, KIB, MIB};
use ipnet::IpNet;

pub(super) type Parsed<T> = Result<T, String>;

/// Text that no error or log line quotes.
#[derive(Clone, PartialEq)]
pub(crate) struct Secret(pub(crate) String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Secret").finish_non_exhaustive()
    }
}

pub(super) fn parsed<T: FromStr<Err: Display>>(text: &str) -> Parsed<T> {
    text.parse().map_err(|cause: T::Err| cause.to_string())
}

pub(super) fn filled(text: &str) -> Parsed<String> {
    if text.is_empty() { Err("it is empty".into()) } else { Ok(text.into()) }
}

pub(super) fn path(text: &str) -> Parsed<PathBuf> {
    filled(text).map(PathBuf::from)
}

pub(super) fn one_of<T: Copy>(words: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        words.iter().find(|it| it.0 == text).map(|it| it.1).ok_or_else(|| {
            let words = Vec::from_iter(words.iter().map(|it| it.0));
            format!("'{text}' is not one of {}", words.join(", "))
        })
    }
}

/// A range of IP addresses, or one.
pub(super) fn network(text: &str) -> Parsed<IpNet> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| format!("'{text}' is not an IP address or a network, such as 10.0.0.0/24"))
}

/// An address to listen on, or `None` for `off`.
pub(super) fn listen(text: &str) -> Parsed<Option<SocketAddr>> {
    if text == "off" {
        return Ok(None);
    }
    let wrong = |cause: &dyn Display| format!("'{text}' is not ADDR:PORT or off ({cause})");
    let found = text.to_socket_addrs().map_err(|cause| wrong(&cause))?;
    // Of a name's addresses, IPv4 is the one that every client can reach.
    found.min_by_key(SocketAddr::is_ipv6).map(Some).ok_or_else(|| wrong(&"no address"))
}

pub(super) fn count<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    move |text| {
        let wrong =
            || format!("'{text}' is not a number from {} to {}", range.start(), range.end());
        text.parse().ok().filter(|count| range.contains(count)).ok_or_else(wrong)
    }
}

/// In bytes. One below the range is mostly a number that has lost its unit.
pub(super) fn size<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64());
        bytes.filter(|it| range.contains(it)).and_then(|it| it.try_into().ok()).ok_or_else(|| {
            let (least, most) = (size_text(*range.start()), *range.end());
            match most {
                u64::MAX => format!("'{text}' is not a size of {least} or more, such as 512MiB"),
                _ => format!("'{text}' is not a size from {least} to {}", size_text(most)),
            }
        })
    }
}

/// Exact, which `ByteSize`'s own text is not.
pub(super) fn size_text(bytes: u64) -> String {
    let units = [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
    let (unit, name) = units.into_iter().find(|it| bytes.is_multiple_of(it.0)).unwrap_or((1, "B"));
    format!("{}{name}", bytes / unit)
}

pub(super) fn timeout(text: &str) -> Parsed<Duration> {
    let range = Duration::from_millis(1)..=Duration::from_hours(24);
    let time = humantime::parse_duration(text).ok().filter(|time| range.contains(time));
    time.ok_or_else(|| format!("'{text}' is not a time from 1ms to 24h, such as 10s"))
}

/// In milliseconds, or without end.
pub(super) fn patience(text: &str) -> Parsed<Option<u64>> {
    match humantime::parse_duration(text).map(|time| u64::try_from(time.as_millis())) {
        Ok(Ok(millis @ 1..)) => Ok(Some(millis)),
        _ if text == "off" => Ok(None),
        _ => Err(format!("'{text}' is neither 'off' nor a time of 1ms or more, such as 30m")),
    }
}
