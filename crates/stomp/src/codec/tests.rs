use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warren_core::Limits;
use warren_transport::testing::Fixture;

use super::*;

fn fixtures() -> impl Iterator<Item = (Fixture, Version)> {
    let all = Fixture::all(concat!(env!("CARGO_MANIFEST_DIR"), "/../../proto-fixtures/stomp"));
    all.into_iter().map(|fixture| {
        let version = Version::ALL.into_iter().find(|it| fixture.name.contains(it.name())).unwrap();
        (fixture, version)
    })
}

fn decode(input: &[u8], version: Version) -> Result<(Decoded, Frame<'_>)> {
    let (limits, mut frame) = (
        Limits { message_bytes_max: 4096, properties_bytes_max: 64 << 10, ..Limits::default() },
        Frame::default(),
    );
    Ok((Decoder::default().decode(input, version, &limits, &mut frame)?, frame))
}

fn plain_headers(frame: &Frame<'_>) -> Vec<(String, String)> {
    let plain = |bytes| String::from_utf8(frame.version.unescape(bytes).into()).unwrap();
    frame.headers.iter().map(|header| (plain(header.name), plain(header.value))).collect()
}

fn describe(frame: &Frame<'_>) -> String {
    format!("{:?} {:?} \"{}\"", frame.verb, plain_headers(frame), frame.body.escape_ascii())
}

#[test]
fn captures_decode_wherever_they_are_cut() {
    for (fixture, version) in fixtures() {
        fixture.check_decoding(|| {
            let mut decoder = Decoder::default();
            move |input: &[u8]| {
                let mut frame = Frame::default();
                match decoder.decode(input, version, &Limits::default(), &mut frame).unwrap() {
                    Decoded::Incomplete => None,
                    Decoded::Heartbeat(length) => Some((String::new(), length)),
                    Decoded::Frame(length) => Some((describe(&frame), length)),
                }
            }
        });
    }
}

/// Clients differ in what they escape, so it is the meaning that must be the same.
#[test]
fn captures_encode_again_to_the_same_frames() {
    for (fixture, version) in fixtures() {
        let mut rest = &fixture.bytes[..];
        while !rest.is_empty() {
            let length = match decode(rest, version).unwrap() {
                (Decoded::Incomplete, _) => panic!("{} ends within a frame", fixture.name),
                (Decoded::Heartbeat(length), _) => length,
                (Decoded::Frame(length), frame) => {
                    let mut again = format!("{}\n", frame.verb.name()).into_bytes();
                    for (name, value) in plain_headers(&frame) {
                        write_header(frame.version, &name, &value, &mut again);
                    }
                    again.extend([b"\n", frame.body, b"\0"].concat());
                    let Ok((Decoded::Frame(_), same)) = decode(&again, version) else { panic!() };
                    assert_eq!(describe(&same), describe(&frame));
                    length
                }
            };
            rest = &rest[length..];
        }
    }
}

#[test]
fn escapes_follow_the_version_and_spare_connect() {
    let cases = [
        ("SEND", Version::V1_0, r"a\nb\t:c"),
        ("CONNECT", Version::V1_2, r"a\nb\t:c"),
        ("SEND", Version::V1_1, "undefined"),
    ];
    for (command, version, expected) in cases {
        let text = format!("{command}\nk:a\\nb\\t:c\n\n\0");
        match decode(text.as_bytes(), version) {
            Ok((Decoded::Frame(_), frame)) => {
                assert_eq!(frame.get("k").unwrap().unwrap(), expected)
            }
            other => {
                assert_eq!((expected, other.unwrap_err().summary()), ("undefined", "Bad frame"))
            }
        }
    }
}

#[test]
fn a_bad_frame_is_refused_as_early_as_it_shows() {
    let endless_header = format!("SEND\nk:{}", "x".repeat(64 * 1024));
    let endless_body = format!("SEND\n\n{}", "x".repeat(4097));
    let cases = [
        ("SEND\nk:v\0", "the frame ends before its headers do"),
        ("SEND\nno colon\n\n", "a header has no colon"),
        ("SEND\nk:v\\\n\n", "a header has an escape that this version does not define"),
        ("SEND\ncontent-length:-1\n\n", "the content-length is not a number of bytes"),
        ("SEND\ncontent-length:1\n\nab", "the body is longer than its content-length"),
        (
            "SEND\ncontent-length:4097\n\n",
            "message size 4097 is larger than configured max size 4096",
        ),
        (&endless_body, "message size 4097 is larger than configured max size 4096"),
        (&endless_header, "the headers are longer than the limit of 65536 bytes"),
    ];
    for (text, expected) in cases {
        let detail = decode(text.as_bytes(), Version::V1_2).unwrap_err().to_string();
        assert!(detail.ends_with(expected), "{detail}");
    }
}

#[test]
fn another_protocol_shows_in_its_first_line() {
    for start in ["GET / HTTP/1", "AMQP\0", "connect\n", "UNSUBSCRIBED"] {
        assert!(Verb::is_unknown_in(start.as_bytes()), "{start}");
    }
    for start in ["", "\n", "CONN", "CONNECT\r", "STOMP\n", "UNSUBSCRIBE", "UNSUBSCRIBE\nid:1"] {
        assert!(!Verb::is_unknown_in(start.as_bytes()), "{start}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_text_in_a_header_can_break_its_frame(name in "[a:\\\\\n\r\0é]{1,6}", value in "[n:\\\\\n\r\0é ]{0,8}") {
        for version in Version::ALL {
            let mut wire = b"SEND\n".to_vec();
            write_header(version, &name, &value, &mut wire);
            write_body(b"\0", &mut wire);
            let Ok((Decoded::Frame(length), frame)) = decode(&wire, version) else { panic!() };
            prop_assert_eq!((frame.headers.len(), frame.body, &wire[length..]), (2, &b"\0"[..], &b"\n"[..]));
            if version == Version::V1_2 {
                let expected = (name.replace('\0', "%00"), value.replace('\0', "%00"));
                prop_assert_eq!(&plain_headers(&frame)[0], &expected);
            }
        }
    }
}
