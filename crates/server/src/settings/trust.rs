//! Whom the broker believes: certificates, proxies and the issuers of tokens.

use std::path::PathBuf;

use ipnet::IpNet;
use warren_jwt::{KeySetUrl, Rules};
use warren_transport::{ClientCertificates, IdentityField, TlsSettings};

use super::listeners::PROTOCOLS;
use super::reader::Reader;
use super::values::{Secret, filled, network, one_of, parsed, path};
use super::{Protocol, Reading};

const DEMANDS: [(&str, bool); 2] = [("required", true), ("optional", false)];
const IDENTITIES: [(&str, Option<IdentityField>); 6] = [
    ("common_name", Some(IdentityField::CommonName)),
    ("distinguished_name", Some(IdentityField::DistinguishedName)),
    ("san_dns", Some(IdentityField::Dns)),
    ("san_email", Some(IdentityField::Email)),
    ("san_uri", Some(IdentityField::Uri)),
    ("off", None),
];

#[derive(Debug, PartialEq)]
pub(crate) struct ProxySettings {
    networks: Vec<IpNet>,
    listeners: Vec<Protocol>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct TokenSettings {
    pub(crate) rules: Rules,
    pub(crate) keys: KeySource,
}

#[derive(Debug, PartialEq)]
pub(crate) enum KeySource {
    Fixed { files: Vec<PathBuf>, secret: Option<Secret> },
    Published { url: KeySetUrl, authorities: Option<PathBuf> },
}

impl ProxySettings {
    /// The addresses from which this listener's connections start with a PROXY header.
    pub(crate) fn networks_for(&self, protocol: Protocol) -> Vec<IpNet> {
        if self.listeners.contains(&protocol) { self.networks.clone() } else { vec![] }
    }
}

pub(super) fn tls(reader: &mut Reader<'_>) -> Reading<Option<TlsSettings>> {
    reader.check_needs(&[
        ("tls_key", "tls_certificate"),
        ("tls_client_ca", "tls_certificate"),
        ("tls_client_certificates", "tls_client_ca"),
        ("tls_identity", "tls_client_ca"),
    ])?;
    let clients = match reader.optional("tls_client_ca", path)? {
        Some(authorities) => Some(ClientCertificates {
            authorities,
            are_required: reader.or("tls_client_certificates", DEMANDS[0].0, one_of(&DEMANDS))?,
            identity: reader.or("tls_identity", IDENTITIES[0].0, one_of(&IDENTITIES))?,
        }),
        None => None,
    };
    let own = own_certificate(reader, "tls_certificate", "tls_key")?;
    Ok(own.map(|own| TlsSettings { clients, ..own }))
}

pub(super) fn own_certificate(
    reader: &mut Reader<'_>,
    certificate: &'static str,
    key: &'static str,
) -> Reading<Option<TlsSettings>> {
    let Some(file) = reader.optional(certificate, filled)? else { return Ok(None) };
    let key = reader.or(key, file.as_str(), path)?;
    Ok(Some(TlsSettings { certificate: file.into(), key, clients: None }))
}

pub(super) fn proxies(reader: &mut Reader<'_>) -> Reading<ProxySettings> {
    reader.check_needs(&[("proxy_protocol_listeners", "proxy_protocol_from")])?;
    let networks = reader.list("proxy_protocol_from", network)?;
    let all = PROTOCOLS.iter().filter(|_| !networks.is_empty()).map(|it| it.0.into());
    let listeners =
        reader.list_or("proxy_protocol_listeners", all.collect(), one_of(&PROTOCOLS))?;
    if networks.is_empty() != listeners.is_empty() {
        let cause = "it and proxy_protocol_from must both be empty, or neither";
        return Err(reader.blame("proxy_protocol_listeners", cause));
    }
    Ok(ProxySettings { networks, listeners })
}

pub(super) fn tokens(reader: &mut Reader<'_>) -> Reading<Option<TokenSettings>> {
    reader.check_needs(&[("jwt_jwks_ca", "jwt_jwks_url")])?;
    let audience = reader.or("jwt_audience", "warren", filled)?;
    let rules = Rules {
        scope_prefix: reader.or("jwt_scope_prefix", format!("{audience}."), parsed)?,
        audience,
        issuer: reader.optional("jwt_issuer", filled)?,
        user_claims: reader.list("jwt_user_claims", filled)?,
        scope_claims: reader.list("jwt_scope_claims", filled)?,
    };
    let (files, secret) = (reader.list("jwt_key_files", path)?, reader.password("jwt_secret")?);
    // A login or a key may be part of it.
    let url = reader.secret("jwt_jwks_url", parsed)?;
    let keys = match (url, !files.is_empty() || secret.is_some()) {
        (None, false) if rules.issuer.is_some() => {
            let cause = "it needs jwt_key_files, jwt_secret or jwt_jwks_url";
            return Err(reader.blame("jwt_issuer", cause));
        }
        (None, false) => return Ok(None),
        (None, true) => KeySource::Fixed { files, secret },
        (Some(url), false) => {
            KeySource::Published { url, authorities: reader.optional("jwt_jwks_ca", path)? }
        }
        (Some(_), true) => {
            let cause = "it cannot be combined with jwt_key_files or jwt_secret";
            return Err(reader.blame("jwt_jwks_url", cause));
        }
    };
    Ok(Some(TokenSettings { rules, keys }))
}
