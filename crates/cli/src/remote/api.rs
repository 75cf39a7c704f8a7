//! Calls to the management API.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode};
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Agent, BodyReader};
use warren_transport::{PemFile, crypto_provider};

use super::{HANDSHAKE_TIME_MAX, Login, Remote};
use crate::failure::{Cause, Failure, Result};
use crate::terminal::progress;

/// Twice what the broker allows a command. A tap says something every 5 s.
const SILENCE_MAX: Duration = Duration::from_secs(60);
const REFUSAL_BYTES_MAX: u64 = 64 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Api {
    pub(crate) remote: Remote,
    agent: Agent,
}

/// A request in the making.
#[derive(Clone)]
pub(crate) struct Call<'a> {
    api: &'a Api,
    path: Vec<String>,
    query: Vec<String>,
    header: Option<(&'static str, String)>,
    patience: Option<Duration>,
    /// As in "the queue 'jobs'", for questions and for a 404, which names nothing.
    pub(crate) subject: String,
}

impl Api {
    pub(crate) fn new(remote: Remote) -> Result<Self> {
        // No proxy, since `pub` and `sub` could not follow.
        let mut config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            // The broker would close one while a question waits for its answer.
            .max_idle_connections(0)
            .http_status_as_error(false)
            .timeout_connect(Some(HANDSHAKE_TIME_MAX))
            .user_agent(concat!("Warren/", env!("CARGO_PKG_VERSION")));
        if remote.url.has_tls {
            let trusted = match &remote.authorities {
                Some(path) => {
                    PemFile::read(path).and_then(|it| it.certificates()).map_err(Failure::other)?
                }
                None => rustls_native_certs::load_native_certs().certs,
            };
            let tls = TlsConfig::builder()
                .unversioned_rustls_crypto_provider(crypto_provider())
                .root_certs(trusted.iter().map(|it| Certificate::from_der(it).to_owned()).into());
            config = config.tls_config(tls.build());
        }
        Ok(Self { agent: config.build().new_agent(), remote })
    }

    /// The path is what follows `/api/`.
    pub(crate) fn at(&self, path: &str) -> Call<'_> {
        self.outside_api(&format!("api/{path}"))
    }

    pub(crate) fn outside_api(&self, path: &str) -> Call<'_> {
        let subject = format!("{}/{path}", self.remote.url);
        let (path, patience) = (vec![path.into()], Some(SILENCE_MAX));
        Call { api: self, path, query: vec![], header: None, patience, subject }
    }

    fn authorization(&self) -> String {
        match &self.remote.login {
            Login::Password { user, password } => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            Login::Token(token) => format!("Bearer {token}"),
        }
    }
}

impl Call<'_> {
    pub(crate) fn join(mut self, segment: &str) -> Self {
        self.path.push(utf8_percent_encode(segment, ESCAPED).to_string());
        self
    }

    pub(crate) fn about(self, subject: String) -> Self {
        Self { subject, ..self }
    }

    /// Adds nothing for `None`.
    pub(crate) fn query(mut self, name: &str, value: Option<impl Display>) -> Self {
        let pair = |it: String| format!("{name}={}", utf8_percent_encode(&it, ESCAPED));
        self.query.extend(value.map(|it| pair(it.to_string())));
        self
    }

    pub(crate) fn flag(self, name: &str, is_on: bool) -> Self {
        self.query(name, is_on.then_some(true))
    }

    pub(crate) fn header(self, name: &'static str, value: Option<String>) -> Self {
        Self { header: value.map(|it| (name, it)), ..self }
    }

    /// For work that takes as long as there is to do.
    pub(crate) fn patient(self) -> Self {
        Self { patience: None, ..self }
    }

    pub(crate) fn get(&self) -> Result<String> {
        self.send(Method::GET, &[])
    }

    pub(crate) fn put(&self, body: &Value) -> Result {
        self.send(Method::PUT, body.to_string().as_bytes()).map(drop)
    }

    pub(crate) fn post(&self, body: &Value) -> Result<String> {
        self.send(Method::POST, body.to_string().as_bytes())
    }

    pub(crate) fn delete(&self) -> Result<String> {
        self.send(Method::DELETE, &[])
    }

    pub(crate) fn send(&self, method: Method, body: &[u8]) -> Result<String> {
        progress::during(|| self.send_unseen(method, body), || "Waiting for the broker".into())
    }

    /// For a caller that shows progress of its own.
    pub(crate) fn send_unseen(&self, method: Method, body: &[u8]) -> Result<String> {
        let mut text = String::new();
        self.open(method, body)?.read_to_string(&mut text).map_err(|it| self.unreachable(it))?;
        Ok(text)
    }

    /// Of an answer that does not end.
    pub(crate) fn lines(&self) -> Result<impl Iterator<Item = Result<String>> + Send + use<>> {
        let lost = |error| Cause::Unreachable.saying(format!("the connection was lost: {error}"));
        Ok(BufReader::new(self.open(Method::GET, &[])?).lines().map(move |it| it.map_err(lost)))
    }

    fn open(&self, method: Method, body: &[u8]) -> Result<BodyReader<'static>> {
        // The path would be that of another call.
        if self.path.iter().any(String::is_empty) {
            return Err(Failure::other("a name cannot be empty"));
        }
        let (api, mark) = (self.api, if self.query.is_empty() { "" } else { "?" });
        let uri =
            format!("{}/{}{mark}{}", api.remote.url, self.path.join("/"), self.query.join("&"));
        let mut request = Request::builder()
            .method(method)
            .uri(uri)
            .header("authorization", api.authorization())
            .header("content-type", "application/json");
        if let Some((name, value)) = &self.header {
            request = request.header(*name, value.as_bytes());
        }
        let request =
            request.body(body).map_err(|it| Failure::other(format!("cannot send that: {it}")))?;
        let request = api.agent.configure_request(request).timeout_per_read(self.patience).build();
        let response = api.agent.run(request).map_err(|it| self.unreachable(it.into_io()))?;
        let (status, reader) = (response.status(), response.into_body().into_reader());
        if status.is_success() { Ok(reader) } else { Err(self.refusal(status, reader)) }
    }

    fn unreachable(&self, error: impl Display) -> Failure {
        self.api.remote.unreachable(error)
    }

    fn refusal(&self, status: StatusCode, body: impl Read) -> Failure {
        let body: Value = serde_json::from_reader(body.take(REFUSAL_BYTES_MAX)).unwrap_or_default();
        let Some(reason) = body["reason"].as_str() else {
            return self.unreachable(format!("the answer is {status}, and not from the API"));
        };
        match (status.as_u16(), reason) {
            (401 | 403, _) => Cause::Denied.saying(reason),
            (404, "vhost_not_found") => Cause::NotFound
                .saying(format!("cannot find the vhost '{}'", self.api.remote.vhost())),
            (404, "Not Found") | (400, "vhost_or_user_not_found") => {
                Cause::NotFound.saying(format!("cannot find {}", self.subject))
            }
            (404, _) => Cause::NotFound.saying(reason),
            _ => Failure::other(reason),
        }
    }
}
