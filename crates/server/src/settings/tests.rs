use clap::Parser;

use super::*;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    flags: Flags,
}

fn load(file: &str, variables: &[(&str, &str)], flags: &str) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("warren.toml");
    std::fs::write(&path, file).unwrap();
    let words =
        ["warren", "--config", path.to_str().unwrap()].into_iter().chain(flags.split_whitespace());
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
    let prefix = format!("{}/", folder.path().display());
    Settings::load(Line::parse_from(words).flags, variable).map_err(|it| it.0.replace(&prefix, ""))
}

fn listeners(settings: &Settings) -> String {
    let each = settings.listeners.iter().map(|(protocol, address)| format!("{protocol} {address}"));
    each.collect::<Vec<_>>().join(", ")
}

#[test]
fn by_default_everything_listens_on_loopback_at_rabbitmqs_ports() {
    let settings = load("", &[], "").unwrap();
    assert_eq!(
        listeners(&settings),
        "AMQP 127.0.0.1:5672, MQTT 127.0.0.1:1883, STOMP 127.0.0.1:61613, HTTP 127.0.0.1:15672, \
         WebSocket 127.0.0.1:15674, WebSocket 127.0.0.1:15675"
    );
    assert_eq!((settings.max_message_size, settings.login_timeout.as_secs()), (16 << 20, 10));
}

#[test]
fn a_certificate_opens_the_tls_listeners() {
    let plain = "amqp = []\nmqtt = []\nstomp = []\nhttp = []\nws = []";
    let settings = load(plain, &[], "--tls-certificate both.pem --mqtts off").unwrap();
    assert_eq!(
        listeners(&settings),
        "AMQPS 127.0.0.1:5671, STOMPS 127.0.0.1:61614, HTTPS 127.0.0.1:15671, \
         WSS 127.0.0.1:15673, WSS 127.0.0.1:15676"
    );
    assert_eq!(settings.tls.unwrap().key, PathBuf::from("both.pem"));
}

#[test]
fn secrets_are_left_out_when_settings_are_printed() {
    let file = "admin_user = 'a'\nadmin_password = 'hidden'\njwt_secret = 'hidden'";
    assert!(!format!("{:?}", load(file, &[], "").unwrap()).contains("hidden"));
}

#[test]
fn the_consumer_timeout_is_a_time_or_off() {
    let cases = [
        ("", Some(1_800_000)),
        ("consumer_timeout = '2days'", Some(172_800_000)),
        ("consumer_timeout = 'off'", None),
    ];
    for (file, expected) in cases {
        assert_eq!(load(file, &[], "").unwrap().consumer_timeout_ms, expected);
    }
}

#[test]
fn each_key_comes_from_the_highest_place_that_has_it() {
    let file = "bind = '::1'\namqp = '127.0.0.1:1'\nmqtt = ['127.0.0.1:2']\nstomp = '127.0.0.1:3'";
    let variables = [
        ("WARREN_MQTT", "127.0.0.1:4, 127.0.0.1:5"),
        ("WARREN_STOMP", "127.0.0.1:6"),
        ("WARREN_AMQP", ""),
    ];
    let settings =
        load(file, &variables, "--stomp 127.0.0.1:7 --stomp 127.0.0.1:8 --ws off").unwrap();
    assert_eq!(
        listeners(&settings),
        "AMQP 127.0.0.1:1, MQTT 127.0.0.1:4, MQTT 127.0.0.1:5, STOMP 127.0.0.1:7, \
         STOMP 127.0.0.1:8, HTTP [::1]:15672"
    );
}

#[test]
fn the_sample_file_shows_the_defaults() {
    let sample = include_str!("../../../../deploy/warren.toml");
    let settings =
        sample.lines().map(|line| line.strip_prefix('#').filter(|it| !it.starts_with(' ')));
    let uncommented = settings.flatten().collect::<Vec<_>>().join("\n");
    assert!(uncommented.contains("max_message_size"));
    assert_eq!(load(&uncommented, &[], ""), load("", &[], ""));
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line_and_key() {
    let cases = [
        ("\u{feff}# é\r\nampq = 'off'", "warren.toml, line 2: ampq: unknown field `ampq`"),
        ("[amqp]\nport = 1", "warren.toml, line 1: [amqp]: expected a string, not this table"),
        ("\n\namqp = 5672", "warren.toml, line 3: amqp: '5672' is not ADDR:PORT or off"),
        ("data_dir = ''", "warren.toml, line 1: data_dir: it is empty"),
        ("vhosts = ['a', '']", "warren.toml, line 1: vhosts: it is empty"),
        ("admin_password = 1_000", "warren.toml, line 1: admin_password: it needs quotes"),
        ("amqp = []\nmqtt = []\nstomp = []\nhttp = []\nws = 'off'", "every listener is off"),
        ("bind = 'everywhere'", "warren.toml, line 1: bind: invalid IP address"),
        (
            "max_message_size = '1TiB'",
            "warren.toml, line 1: max_message_size: '1TiB' is not a size",
        ),
        ("login_timeout = 10", "warren.toml, line 1: login_timeout: '10' is not a time"),
        ("consumer_timeout = '0s'", "warren.toml, line 1: consumer_timeout: '0s' is neither"),
        ("admin_password = secret", "warren.toml, line 1: admin_password: "),
        ("admin_password = 'secret'", "admin_user and admin_password need each other"),
        ("ws = ['off', '127.0.0.1:1']", "WebSocket is given both an address and 'off'"),
        ("amqps = '127.0.0.1:1'", "amqps needs tls_certificate"),
        ("tls_client_ca = 'ca.pem'", "tls_client_ca needs tls_certificate"),
        ("tls_certificate = 'a'\ntls_identity = 'off'", "tls_identity needs tls_client_ca"),
        ("log_format = 'xml'", "warren.toml, line 1: log_format: 'xml' is not one of text, json"),
        ("proxy_protocol_from = 'lb'", "warren.toml, line 1: proxy_protocol_from: 'lb' is not an"),
        ("allowed_origins = ['a.example']", "warren.toml, line 1: allowed_origins: 'a.example'"),
        ("jwt_jwks_url = 'http://a.example/secret'", "warren.toml, line 1: jwt_jwks_url: it must"),
        ("jwt_secret = 'secret", "warren.toml, line 1: jwt_secret: "),
    ];
    for (file, start) in cases {
        let error = load(file, &[], "").unwrap_err();
        assert!(error.starts_with(start) && !error[start.len()..].contains("secret"), "{error}");
    }
}

#[test]
fn a_mistake_in_a_variable_is_named() {
    let error = load("", &[("WARREN_LOGIN_TIMEOUT", "soon")], "").unwrap_err();
    assert_eq!(error, "WARREN_LOGIN_TIMEOUT: 'soon' is not a time from 1ms to 24h, such as 10s");
}

#[test]
fn no_setting_shares_a_variable_with_the_remote_commands() {
    let variable = |name: &str| {
        assert!(!warren_cli::VARIABLES.contains(&name), "{name}");
        None
    };
    Settings::load(Flags::default(), variable).unwrap();
}
