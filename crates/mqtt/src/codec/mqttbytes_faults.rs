//! What mqttbytes 0.6.0 gets wrong. When one of these fails, that part of it may be fit for use.

use bytes::BytesMut;
use mqttbytes::{v4, v5};

use super::Version;
use super::tests::{hex, parse};

fn read_v5(packet: &str) -> Result<v5::Packet, mqttbytes::Error> {
    v5::read(&mut BytesMut::from(&hex(packet)[..]), 1000)
}

fn read_v3(packet: &str) -> Result<v4::Packet, mqttbytes::Error> {
    v4::read(&mut BytesMut::from(&hex(packet)[..]), 1000)
}

#[test]
fn it_refuses_valid_packets() {
    for short_disconnect in ["e0 00", "e0 01 04"] {
        assert!(read_v5(short_disconnect).is_err());
        assert!(parse(&hex(short_disconnect), Version::V5).is_ok());
    }
    let older_name = "10 0f 0006 4d5149736470 03 02 0000 0001 61";
    let binary_password = "10 13 0004 4d515454 04 c2 0000 0001 61 0001 75 0001 ff";
    for connect in [older_name, binary_password] {
        assert!(read_v3(connect).is_err());
        assert!(parse(&hex(connect), Version::V3).is_ok());
    }
    assert!(read_v5("f0 00").is_err(), "AUTH");
}

#[test]
fn it_accepts_invalid_packets() {
    for packet in ["60 02 0001", "82 02 0001", "30 03 0001 00"] {
        assert!(read_v3(packet).is_ok(), "{packet}");
        assert!(parse(&hex(packet), Version::V3).is_err(), "{packet}");
    }
    let overrun = "30 09 0001 61 01 02 00000005";
    assert!(read_v5(overrun).is_ok());
    assert!(parse(&hex(overrun), Version::V5).is_err());
}

#[test]
fn it_corrupts_a_payload_after_several_subscription_identifiers() {
    let read = read_v5("30 0d 0001 61 08 0b01 0b02 0b03 0101 78");
    assert!(matches!(read, Ok(v5::Packet::Publish(publish)) if publish.payload != "x"));
}

#[test]
fn it_writes_a_connack_without_properties_and_a_disconnect_with_empty_ones_wrongly() {
    let mut out = BytesMut::new();
    v5::ConnAck::new(v5::ConnectReturnCode::Success, false).write(&mut out).unwrap();
    assert_eq!(out.split(), hex("20 02 0000"), "the length of the properties is missing");

    let reason_code = v5::DisconnectReasonCode::ServerShuttingDown;
    v5::Disconnect { reason_code, properties: Some(v5::DisconnectProperties::new()) }
        .write(&mut out)
        .unwrap();
    assert_eq!(out, hex("e0 00"), "the reason is lost");
}

#[test]
fn its_topic_matching_is_wrong() {
    assert!(!mqttbytes::matches("$SYS/load", "$SYS/#"));
    assert!(mqttbytes::valid_filter("a+/b"));
    assert!(std::panic::catch_unwind(|| mqttbytes::matches("é/a", "#")).is_err());
}
