//! What can be defined, in the JSON that a PUT, a GET and a definitions file all share.

mod parameter;
mod permission;
mod policy;
mod topology;
mod user;
mod vhost;

use serde::{Deserializer, Serialize};
use utoipa::ToSchema;

pub(crate) use self::parameter::{ParameterSpec, ParameterValue, Setting};
pub(crate) use self::permission::{Grant, PermissionSpec, TopicPermissionSpec};
pub(crate) use self::policy::PolicySpec;
pub(crate) use self::topology::{
    BindingSpec, DestinationType, ExchangeFlags, Link, QueueFlags, Routing,
};
pub(crate) use self::user::{UserLimitsSpec, UserSpec};
pub(crate) use self::vhost::{VhostLimitsSpec, VhostSpec};
use crate::lenient;
use crate::listing::Row;

/// A definition with what a PUT has in its path.
#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Named<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) vhost: Option<String>,
    pub(crate) name: String,
    #[serde(flatten)]
    #[schema(inline)]
    pub(crate) spec: T,
}

impl<T> Named<T> {
    pub(crate) fn new(name: &str, spec: T) -> Self {
        Self { vhost: None, name: name.into(), spec }
    }

    pub(crate) fn within(vhost: &str, name: &str, spec: T) -> Self {
        Self { vhost: Some(vhost.into()), ..Self::new(name, spec) }
    }
}

impl<T> Row for Named<T> {
    fn name(&self) -> &str {
        &self.name
    }

    fn vhost(&self) -> &str {
        self.vhost.as_deref().unwrap_or_default()
    }
}

/// A negative number lifts a limit.
pub(crate) fn limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    lenient::scalar::<_, i64>(deserializer).map(|value| value.try_into().ok())
}
