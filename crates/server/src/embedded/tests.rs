use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

struct Stomp(BufReader<TcpStream>);

impl Stomp {
    fn connect(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.address(Protocol::Stomp).unwrap()).unwrap();
        let mut client = Self(BufReader::new(socket));
        assert!(client.ask("CONNECT\naccept-version:1.2\n\n").starts_with("CONNECTED"));
        client
    }

    fn ask(&mut self, frame: &str) -> String {
        self.0.get_mut().write_all(format!("{frame}\0").as_bytes()).unwrap();
        self.next()
    }

    fn next(&mut self) -> String {
        let mut frame = vec![];
        self.0.read_until(0, &mut frame).unwrap();
        String::from_utf8(frame).unwrap().trim_matches(['\n', '\0']).into()
    }
}

const SEND: &str = "SEND\ndestination:/queue/jobs\npersistent:true\nreceipt:1\n\n";
const SUBSCRIBE: &str = "SUBSCRIBE\nid:1\ndestination:/queue/jobs\n\n";

#[test]
fn two_brokers_share_no_port_and_no_message() {
    let brokers = [Broker::start().unwrap(), Broker::start().unwrap()];
    for (broker, body) in brokers.iter().zip(["one", "two"]) {
        assert!(Stomp::connect(broker).ask(&format!("{SEND}{body}")).starts_with("RECEIPT"));
    }
    assert!(Stomp::connect(&brokers[1]).ask(SUBSCRIBE).ends_with("\n\ntwo"));
    let address = brokers[0].address(Protocol::WebSocket).unwrap();
    assert_eq!(brokers[0].url(Protocol::WebSocket), Some(format!("ws://{address}/ws")));
    assert_eq!(brokers[0].address(Protocol::Amqps), None);
}

#[tokio::test]
async fn within_a_runtime_it_starts_and_when_dropped_tells_its_clients_and_removes_its_folder() {
    let broker = Broker::start().unwrap();
    let mut client = Stomp::connect(&broker);
    let folder = broker._temporary_folder.as_ref().unwrap().path().to_owned();
    assert!(folder.read_dir().unwrap().next().is_some());
    let last_word = thread::spawn(move || client.next());
    drop(broker);
    assert!(last_word.join().unwrap().contains("shutting down"));
    assert!(!folder.exists());
}

#[test]
fn a_folder_of_its_own_keeps_messages_for_the_next_start() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Broker::builder().data_dir(folder.path());
    let broker = builder.clone().start().unwrap();
    Stomp::connect(&broker).ask(&format!("{SEND}kept"));
    let error = builder.start().unwrap_err().to_string();
    assert!(error.starts_with("cannot use the data folder"), "{error}");
    broker.stop().unwrap();

    let broker = Broker::builder().set("data_dir", folder.path().display()).start().unwrap();
    assert!(Stomp::connect(&broker).ask(SUBSCRIBE).ends_with("\n\nkept"));
}

#[test]
fn settings_take_effect() {
    let broker = Broker::builder().set("mqtt", "off").set("max_message_size", 4).start().unwrap();
    assert_eq!(broker.url(Protocol::Mqtt), None);
    assert!(Stomp::connect(&broker).ask(&format!("{SEND}large")).contains("max size 4"));
}

#[test]
fn a_mistake_is_an_error_of_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let cases = [
        ("max_chanels", "1", "max_chanels: there is no such key; did you mean max_channels?"),
        ("login_timeout", "soon", "login_timeout: 'soon' is not a time"),
        ("amqp", &address, "cannot listen for AMQP on"),
    ];
    for (key, value, start) in cases {
        let error = Broker::builder().set(key, value).start().unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}
