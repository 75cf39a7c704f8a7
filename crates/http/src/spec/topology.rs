use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use warren_core::{
    Binding, Destination, ExchangeKind, ExchangeSpec, NAME_BYTES_MAX, Name, Pattern, QueueId,
    QueueSpec, Separator,
};

use crate::error::{ApiError, Reply};
use crate::lenient::{self, Object};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct QueueFlags {
    /// By default false in a PUT, and true in a definitions file.
    #[serde(deserialize_with = "lenient::optional_scalar")]
    pub(crate) durable: Option<bool>,
    #[serde(deserialize_with = "lenient::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "lenient::object")]
    #[schema(value_type = Object)]
    pub(crate) arguments: Object,
}

impl QueueFlags {
    pub(crate) fn of(QueueSpec { durable, auto_delete, arguments, .. }: &QueueSpec) -> Self {
        Self { durable: Some(*durable), auto_delete: *auto_delete, arguments: arguments.to_json() }
    }

    pub(crate) fn spec(self, name: &str) -> Reply<QueueSpec> {
        Ok(QueueSpec {
            durable: self.durable.unwrap_or(false),
            auto_delete: self.auto_delete,
            arguments: self.arguments.into_iter().collect(),
            ..QueueSpec::new(QueueId::default(), checked(name)?.into())
        })
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct ExchangeFlags {
    /// `direct` by default.
    #[serde(rename = "type")]
    #[schema(example = "topic")]
    pub(crate) kind: Option<String>,
    /// By default false in a PUT, and true in a definitions file.
    #[serde(deserialize_with = "lenient::optional_scalar")]
    pub(crate) durable: Option<bool>,
    #[serde(deserialize_with = "lenient::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "lenient::scalar")]
    internal: bool,
    #[serde(deserialize_with = "lenient::object")]
    #[schema(value_type = Object)]
    pub(crate) arguments: Object,
}

impl ExchangeFlags {
    pub(crate) fn of(spec: &ExchangeSpec) -> Self {
        Self {
            kind: Some(spec.kind.name().into()),
            durable: Some(spec.durable),
            auto_delete: spec.auto_delete,
            internal: spec.internal,
            arguments: spec.arguments.to_json(),
        }
    }

    pub(crate) fn spec(self, name: &str) -> Reply<ExchangeSpec> {
        let kind = self.kind.as_deref().unwrap_or(ExchangeKind::Direct.name());
        let unknown = || ApiError::bad_request(format!("unknown exchange type '{kind}'"));
        let kind = ExchangeKind::from_name(kind).ok_or_else(unknown)?;
        Ok(ExchangeSpec {
            durable: self.durable.unwrap_or(false),
            auto_delete: self.auto_delete,
            internal: self.internal,
            arguments: self.arguments.into_iter().collect(),
            ..ExchangeSpec::new(checked(name)?, kind)
        })
    }
}

fn checked(name: &str) -> Reply<&str> {
    match name.len() {
        1..=NAME_BYTES_MAX => Ok(name),
        bytes => Err(ApiError::bad_request(format!(
            "a name has from 1 to {NAME_BYTES_MAX} bytes, and this one has {bytes}"
        ))),
    }
}

/// The letters are for paths.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DestinationType {
    #[serde(alias = "q")]
    Queue,
    #[serde(alias = "e")]
    Exchange,
}

impl DestinationType {
    pub(crate) fn named(self, name: &str) -> Destination {
        match self {
            Self::Queue => Destination::Queue(name.into()),
            Self::Exchange => Destination::Exchange(name.into()),
        }
    }

    pub(crate) fn of(destination: &Destination) -> (Self, &Name) {
        match destination {
            Destination::Queue(name) => (Self::Queue, name),
            Destination::Exchange(name) => (Self::Exchange, name),
        }
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Routing {
    routing_key: Option<String>,
    #[serde(deserialize_with = "lenient::object")]
    #[schema(value_type = Object)]
    arguments: Object,
}

impl Routing {
    pub(crate) fn binding(self, source: &str, destination: Destination) -> Binding {
        let pattern = Pattern::dotted(self.routing_key.unwrap_or_default());
        let arguments = self.arguments.into_iter().collect();
        Binding::new(source, destination, pattern).with_arguments(&arguments)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct BindingSpec {
    source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    vhost: Option<String>,
    destination: String,
    #[schema(inline)]
    destination_type: DestinationType,
    #[serde(flatten)]
    #[schema(inline)]
    routing: Routing,
}

impl BindingSpec {
    pub(crate) fn of(vhost: Option<&str>, binding: &Binding) -> Self {
        let (destination_type, destination) = DestinationType::of(&binding.destination);
        let routing_key = Some(binding.pattern.as_key().into());
        Self {
            source: binding.source.to_string(),
            vhost: vhost.map(String::from),
            destination: destination.to_string(),
            destination_type,
            routing: Routing { routing_key, arguments: binding.arguments().to_json() },
        }
    }

    pub(crate) fn binding(self) -> Binding {
        self.routing.binding(&self.source, self.destination_type.named(&self.destination))
    }
}

/// A binding as part of a message's way.
#[derive(Serialize, ToSchema)]
pub(crate) struct Link {
    #[serde(flatten)]
    binding: BindingSpec,
    /// The MQTT filter, if it was made with one.
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
}

impl Link {
    pub(crate) fn of(binding: &Binding) -> Self {
        let filter = Some(&binding.pattern).filter(|it| it.separator() == Separator::Slash);
        Self { binding: BindingSpec::of(None, binding), topic: filter.map(|it| it.text().into()) }
    }
}
