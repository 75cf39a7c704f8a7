use amq_protocol::frame::{AMQPFrame, parse_frame};
use bytes::BytesMut;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warren_core::{Table, Value};
use warren_transport::testing::Fixture;

use super::frame::{Frame, FrameError, PROTOCOL_HEADER};
use super::method::{Method, MethodId};
use super::properties::BasicProperties;
use super::table::{FieldTable, encode_table};

const PAYLOAD_BYTES_MAX: usize = 4096;

fn fixtures() -> Vec<Fixture> {
    Fixture::all(concat!(env!("CARGO_MANIFEST_DIR"), "/../../proto-fixtures/amqp"))
}

fn describe(channel: u16, frame: &Frame<'_>) -> String {
    match frame {
        Frame::Method(method) => format!("{channel}: {method:?}"),
        Frame::Header { body_bytes, properties } => {
            format!(
                "{channel}: {body_bytes} bytes with {:?}",
                BasicProperties::decode(properties).unwrap()
            )
        }
        Frame::Body(bytes) => {
            format!(
                "{channel}: Body({}, \"{}\")",
                bytes.len(),
                bytes[..bytes.len().min(40)].escape_ascii()
            )
        }
        Frame::Heartbeat => format!("{channel}: Heartbeat"),
    }
}

#[test]
fn captures_decode_wherever_they_are_cut() {
    for fixture in fixtures() {
        fixture.check_decoding(|| {
            let mut is_past_header = false;
            move |input: &[u8]| {
                if !is_past_header {
                    is_past_header = input.starts_with(PROTOCOL_HEADER);
                    return is_past_header.then(|| ("AMQP 0-9-1".into(), PROTOCOL_HEADER.len()));
                }
                let (channel, frame, length) = Frame::parse(input, 128 * 1024).unwrap()?;
                Some((describe(channel, &frame), length))
            }
        });
    }
}

#[test]
fn captures_encode_again_to_the_same_bytes() {
    for fixture in fixtures() {
        let mut again = BytesMut::from(&PROTOCOL_HEADER[..]);
        while let Some((channel, frame, _)) =
            Frame::parse(&fixture.bytes[again.len()..], 128 * 1024).unwrap()
        {
            match frame {
                Frame::Header { body_bytes, properties } => {
                    let properties = &BasicProperties::decode(properties).unwrap().encode();
                    Frame::Header { body_bytes, properties }.write(channel, &mut again);
                }
                other => other.write(channel, &mut again),
            }
        }
        assert!(again == fixture.bytes, "{}", fixture.name);
    }
}

/// Zeros are a valid value of every field, so a run of them gives each method's shortest form.
#[test]
fn every_method_has_the_name_and_length_that_an_independent_codec_gives_it() {
    let mut known = 0;
    for (class, id) in (0..=90).flat_map(|class| (0..=120).map(move |id| (class, id))) {
        let payload = [&[0, class, 0, id][..], &[0; 32]].concat();
        let Ok((_, method)) = Method::parse(&payload) else { continue };
        let (ours, mut wire) = (format!("{method:?}"), BytesMut::new());
        Frame::Method(method).write(1, &mut wire);
        let Ok(([], AMQPFrame::Method(1, theirs))) = parse_frame(&wire[..]) else {
            panic!("{ours}")
        };
        let theirs: String = format!("{theirs:?}").split('(').take(2).collect();
        assert_eq!(ours.split(' ').next().unwrap(), theirs);
        known += 1;
    }
    assert_eq!(known, 66);
}

#[test]
fn a_bad_frame_is_refused_as_early_as_it_shows() {
    let cases: [(&[u8], _); 8] = [
        (b"\x01\0\0\0\0\x10\x01", FrameError::TooLarge(4097)),
        (b"GET / H", FrameError::UnknownType(b'G')),
        (b"\x08\0\0\0\0\0\0\xcd", FrameError::BadEnd(0xcd)),
        (b"\x01\0\x01\0\0\0\x04\0\x3c\0\x50\xce", FrameError::BadMethod(MethodId(60, 80))),
        (b"\x01\0\x01\0\0\0\x05\0\x5a\0\x0a\0\xce", FrameError::BadMethod(MethodId(90, 10))),
        (b"\x01\0\x01\0\0\0\x06\0\x14\0\x0a\x01\xff\xce", FrameError::BadMethod(MethodId(20, 10))),
        (b"\x01\0\x01\0\0\0\0\xce", FrameError::BadMethod(MethodId(0, 0))),
        (b"\x02\0\x01\0\0\0\x02\0\x3c\xce", FrameError::BadHeader),
    ];
    for (bytes, expected) in cases {
        assert_eq!(Frame::parse(bytes, PAYLOAD_BYTES_MAX), Err(expected));
    }
}

#[test]
fn tables_nest_only_so_deep() {
    let nested = |depth| {
        let value = (1..depth).fold(Value::Void, |inner, _| Value::Array(vec![inner]));
        encode_table(&Table::from_iter([("a", value)]))
    };
    assert!(FieldTable::from_entries(&nested(128)).is_some());
    assert!(FieldTable::from_entries(&nested(129)).is_none());
}

fn table(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Table> {
    proptest::collection::btree_map("\\PC{0,8}", value, 0..4).prop_map(Table::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Void),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Integer),
        any::<f64>().prop_map(|float| Value::Float(float.into())),
        any::<(u8, u32)>().prop_map(|(scale, digits)| Value::Decimal { scale, digits }),
        any::<u64>().prop_map(Value::Timestamp),
        any::<String>().prop_map(|text| Value::Text(text.into())),
        any::<Vec<u8>>().prop_map(|bytes| Value::Bytes([vec![0xff], bytes].concat())),
    ];
    scalar.prop_recursive(3, 16, 4, |inner| {
        let array = proptest::collection::vec(inner.clone(), 0..4).prop_map(Value::Array);
        prop_oneof![array, table(inner).prop_map(Value::Table)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_table_is_read_back_as_written_and_an_independent_codec_reads_it_too(table in table(value())) {
        let entries = encode_table(&table);
        prop_assert_eq!(FieldTable::from_entries(&entries).unwrap().decode(), table);

        let properties = BasicProperties { headers: Some(FieldTable(&entries)), ..Default::default() };
        let mut wire = BytesMut::new();
        Frame::Header { body_bytes: 0, properties: &properties.encode() }.write(1, &mut wire);
        prop_assert!(matches!(parse_frame(&wire[..]), Ok(([], AMQPFrame::Header(..)))));
    }
}
