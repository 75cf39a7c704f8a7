use super::*;

fn given(file: &[u8], variables: &[(&str, &str)], flags: &str) -> Result<Given, SettingsError> {
    let (folder, mut given) = (tempfile::tempdir().unwrap(), Given::default());
    let path = folder.path().join("warren.toml");
    std::fs::write(&path, file).unwrap();
    given.add_file(&path)?;
    given.add_variables(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()))?;
    given.add_flags(flags.parse().unwrap()).map(|()| given)
}

fn load(
    file: impl AsRef<[u8]>,
    variables: &[(&str, &str)],
    flags: &str,
) -> Result<Settings, String> {
    let read = |given| Settings::read(&given, Ports::Usual);
    given(file.as_ref(), variables, flags).and_then(read).map_err(|error| without_folder(&error.0))
}

fn without_folder(text: &str) -> String {
    text[text.find("warren.toml").unwrap_or(0)..].into()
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
    assert_eq!(
        (settings.limits.message_bytes_max, settings.login_timeout.as_secs()),
        (16 << 20, 10)
    );
}

#[test]
fn a_certificate_opens_the_tls_listeners() {
    let plain = "amqp = []\nmqtt = []\nstomp = []\nhttp = []\nws = []";
    let settings = load(plain, &[], "tls_certificate = 'both.pem'\nmqtts = ['off']").unwrap();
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
        assert_eq!(load(file, &[], "").unwrap().limits.consumer_timeout_ms, expected);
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
        load(file, &variables, "stomp = ['127.0.0.1:7', '127.0.0.1:8']\nws = ['off']").unwrap();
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
        (
            "\u{feff}# é\r\nampq = 'off'",
            "warren.toml, line 2: ampq: there is no such key; did you mean amqp?",
        ),
        ("[amqp]\nport = 1", "warren.toml, line 1: amqp: expected a string, not this table"),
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
        (
            "max_nesting = 121",
            "warren.toml, line 1: max_nesting: '121' is not a number from 1 to 120",
        ),
        (
            "max_memory = 512",
            "warren.toml, line 1: max_memory: '512' is not a size of 1MiB or more",
        ),
        ("max_memory = 512MiB", "warren.toml, line 1: max_memory: "),
        ("bind = '::1'\r\nbind = '::2'", "warren.toml, line 2: bind: duplicate key"),
        (
            "vhosts = []\n[limits]\nmax_nesting = 1",
            "warren.toml, line 2: limits: there is no such key",
        ),
        ("login_timeout = 10", "warren.toml, line 1: login_timeout: '10' is not a time"),
        ("consumer_timeout = '0s'", "warren.toml, line 1: consumer_timeout: '0s' is neither"),
        ("admin_password = secret", "warren.toml, line 1: admin_password: "),
        ("admin_password = 'secret'", "warren.toml, line 1: admin_password: it needs admin_user"),
        (
            "ws = ['off', '127.0.0.1:1']",
            "warren.toml, line 1: ws: it has both an address and 'off'",
        ),
        ("amqps = '127.0.0.1:1'", "warren.toml, line 1: amqps: it needs tls_certificate"),
        (
            "tls_client_ca = 'ca.pem'",
            "warren.toml, line 1: tls_client_ca: it needs tls_certificate",
        ),
        (
            "tls_certificate = 'a'\ntls_identity = 'off'",
            "warren.toml, line 2: tls_identity: it needs tls_client_ca",
        ),
        (
            "proxy_protocol_from = '::1'\nproxy_protocol_listeners = []",
            "warren.toml, line 2: proxy_",
        ),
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
    let variable = |name: &str| warren_cli::VARIABLES.contains(&name).then(|| "set".into());
    let mut given = Given::default();
    given.add_variables(variable).unwrap();
    assert!(!KEYS.iter().any(|key| given.has(key)));
}

#[test]
fn every_key_is_in_the_sample_file_and_the_manual() {
    let sample = include_str!("../../../../deploy/warren.toml");
    let manual = include_str!("../../../../docs/settings.md");
    let limits = include_str!("../../../../docs/limits.md");
    for key in KEYS {
        assert!(sample.contains(&format!("{key} = ")), "{key}");
        assert!(manual.contains(&format!("`{key}`")), "{key}");
        assert!(!key.starts_with("max_") || limits.contains(&format!("`{key}`")), "{key}");
    }
}

#[test]
fn every_key_is_read() {
    for key in KEYS {
        let error = load(format!("{key} = true"), &[], "").unwrap_err();
        assert!(error.starts_with(&format!("warren.toml, line 1: {key}: ")), "{error}");
    }
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let clean =
        "# Größe\nvhosts = ['café', '工場']\nmax_memory = '512MiB'\nlogin_timeout = '30s'\n";
    let expected = load(clean, &[], "").unwrap();
    assert_eq!(expected.vhosts, ["café", "工場"]);
    assert_eq!(
        (expected.limits.memory_bytes_max, expected.login_timeout.as_secs()),
        (512 << 20, 30)
    );
    let windows = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let spaced = clean.replace("512MiB", "0.5 GiB").replace("30s", "30 seconds");
    for file in [windows.into_bytes(), utf16, spaced.into_bytes()] {
        assert_eq!(load(file, &[], "").unwrap(), expected);
    }
    let error = load(b"\nvhosts = ['caf\xe9']", &[], "").unwrap_err();
    assert_eq!(error, "warren.toml, line 2: the text is not valid UTF-8");
}

#[test]
fn what_is_printed_gives_the_same_settings() {
    let all = r#"
        vhosts = ["a\"b\n#c", "é"]
        tls_certificate = 'both.pem'
        tls_client_ca = 'ca.pem'
        proxy_protocol_from = '10.0.0.0/8'
        jwt_key_files = 'key.pem'
        node = 'a'
        cluster = '127.0.0.1:7001'
        cluster_secret_file = 'secret'
    "#;
    let variables = [("WARREN_PEER", "b=b:1, c=c:1"), ("WARREN_MAX_CHANNELS", "7")];
    for (file, variables, flags) in [("", &[][..], ""), (all, &variables, "bind = '::1'")] {
        let printed =
            Settings::describe(&given(file.as_bytes(), variables, flags).unwrap()).unwrap();
        assert_eq!(load(&printed, &[], "").unwrap(), load(file, variables, flags).unwrap());
    }
}

#[test]
fn a_printed_file_does_not_hold_back_what_is_added_to_it() {
    let added = "tls_certificate = 'both.pem'\nproxy_protocol_from = '10.0.0.1'\n";
    let printed = Settings::describe(&Given::default()).unwrap();
    assert_eq!(load(printed + added, &[], "").unwrap(), load(added, &[], "").unwrap());
}
