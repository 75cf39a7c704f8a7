//! MQTT 3.1, 3.1.1 and 5: a codec, a session, and a caller for bridges.
//!
//! # What comes from mqttbytes
//!
//! It does the framing, gives the packet types and reason codes, and writes the acknowledgements,
//! CONNACK and DISCONNECT. The packets that a client sends are read here with nom, because
//! mqttbytes 0.6.0:
//!
//! - refuses valid packets: a short DISCONNECT (a broker would fire the will), AUTH, and a CONNECT
//!   with a binary password;
//! - accepts invalid ones: wrong flags, an empty SUBSCRIBE, NUL in a topic, and a property that
//!   overruns its list;
//! - miscounts subscription identifiers, which corrupts the payload;
//! - copies every string, where a broker needs only to borrow.
//!
//! Its writers are never given a version 5 CONNACK without properties or a DISCONNECT with empty
//! ones, which they get wrong, and its topic matching is not used. A test pins each fault.

mod caller;
pub mod codec;
mod mapping;
mod session;

pub use caller::{Dialect, MqttCall, MqttCaller};
pub use mapping::{published_assurance, republish, topic_of};
pub use session::MqttSession;

/// The forms in which its messages' properties arrive, and are stored.
pub static ENCODINGS: [&warren_core::Encoding; 1] = [&mapping::MQTT];
