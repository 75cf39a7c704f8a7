//! Whom the broker believes: certificates, proxies and the issuers of tokens.

use std::path::PathBuf;

use ipnet::IpNet;
use warren_jwt::{KeySetUrl, Rules};
use warren_transport::{ClientCertificates, IdentityField, TlsSettings};

use super::layer::Layer;
use super::values::{Filled, List, Named, Secret, Text};
use super::{Protocol, SettingsError};

const DEFAULT_AUDIENCE: &str = "warren";

#[derive(Debug, PartialEq)]
pub(crate) struct ProxySettings {
    networks: Vec<IpNet>,
    /// `None` stands for all.
    listeners: Option<Vec<Protocol>>,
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    Optional,
    Required,
}

impl Named for Demand {
    const NAMES: &[(&str, Self)] = &[("required", Self::Required), ("optional", Self::Optional)];
}

impl Named for Option<IdentityField> {
    const NAMES: &[(&str, Self)] = &[
        ("common_name", Some(IdentityField::CommonName)),
        ("distinguished_name", Some(IdentityField::DistinguishedName)),
        ("san_dns", Some(IdentityField::Dns)),
        ("san_email", Some(IdentityField::Email)),
        ("san_uri", Some(IdentityField::Uri)),
        ("off", None),
    ];
}

impl ProxySettings {
    /// The addresses from which this listener's connections start with a PROXY header.
    pub(crate) fn networks_for(&self, protocol: Protocol) -> Vec<IpNet> {
        let is_named = self.listeners.as_ref().is_none_or(|named| named.contains(&protocol));
        if is_named { self.networks.clone() } else { vec![] }
    }
}

/// A key that would be ignored is an error, since whoever set it believes that it protects them.
macro_rules! check_needs {
    ($layer:ident: $($key:ident needs $other:ident),* $(,)?) => {
        $(if $layer.$key.is_some() && $layer.$other.is_none() {
            return Err(SettingsError(concat!(stringify!($key), " needs ", stringify!($other)).into()));
        })*
    };
}

pub(super) use check_needs;

pub(super) fn tls(layer: &mut Layer) -> Result<Option<TlsSettings>, SettingsError> {
    check_needs!(layer:
        tls_key needs tls_certificate,
        tls_client_ca needs tls_certificate,
        tls_client_certificates needs tls_client_ca,
        tls_identity needs tls_client_ca,
    );
    let clients = path(&layer.tls_client_ca).map(|authorities| ClientCertificates {
        authorities,
        are_required: layer
            .tls_client_certificates
            .take()
            .is_none_or(|it| it.0.0 == Demand::Required),
        identity: layer.tls_identity.take().map_or(Some(IdentityField::CommonName), |it| it.0.0),
    });
    Ok(path(&layer.tls_certificate).map(|certificate| TlsSettings {
        key: path(&layer.tls_key).unwrap_or_else(|| certificate.clone()),
        certificate,
        clients,
    }))
}

pub(super) fn proxies(layer: &mut Layer) -> Result<ProxySettings, SettingsError> {
    check_needs!(layer: proxy_protocol_listeners needs proxy_protocol_from);
    let (networks, listeners) =
        (layer.proxy_protocol_from.take(), layer.proxy_protocol_listeners.take());
    Ok(ProxySettings {
        networks: networks.into_iter().flat_map(|list| list.0).map(|it| it.0).collect(),
        listeners: listeners.map(|list| list.0.into_iter().map(|it| it.0).collect()),
    })
}

pub(super) fn tokens(layer: &mut Layer) -> Result<Option<TokenSettings>, SettingsError> {
    check_needs!(layer: jwt_jwks_ca needs jwt_jwks_url);
    let (files, secret) = (items(layer.jwt_key_files.take()), layer.jwt_secret.take());
    let has_fixed_keys = !files.is_empty() || secret.is_some();
    let keys = match (layer.jwt_jwks_url.take(), has_fixed_keys) {
        (None, false) if layer.jwt_issuer.is_some() => {
            let text = "jwt_issuer needs jwt_key_files, jwt_secret or jwt_jwks_url";
            return Err(SettingsError(text.into()));
        }
        (None, false) => return Ok(None),
        (None, true) => KeySource::Fixed { files, secret },
        (Some(Text(url)), false) => {
            KeySource::Published { url, authorities: path(&layer.jwt_jwks_ca) }
        }
        (Some(_), true) => {
            let text = "jwt_jwks_url cannot be combined with jwt_key_files or jwt_secret";
            return Err(SettingsError(text.into()));
        }
    };
    let audience = layer.jwt_audience.take().map_or(DEFAULT_AUDIENCE.into(), |it| it.0.0);
    let rules = Rules {
        scope_prefix: layer.jwt_scope_prefix.take().map_or(format!("{audience}."), |it| it.0),
        audience,
        issuer: layer.jwt_issuer.take().map(|it| it.0.0),
        user_claims: items(layer.jwt_user_claims.take()),
        scope_claims: items(layer.jwt_scope_claims.take()),
    };
    Ok(Some(TokenSettings { rules, keys }))
}

pub(super) fn path(given: &Option<Text<Filled<PathBuf>>>) -> Option<PathBuf> {
    given.as_ref().map(|it| it.0.0.clone())
}

fn items<T>(given: Option<List<Filled<T>>>) -> Vec<T> {
    given.into_iter().flat_map(|list| list.0).map(|item| item.0).collect()
}
