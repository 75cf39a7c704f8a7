//! RabbitMQ keeps a vhost's limits and its operator policies as parameters, and tools rely on that.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use utoipa::ToSchema;
use warren_core::{Author, Change, Name, Operator, Parameter, PolicyKind};
use warren_federation::COMPONENTS;

use super::{Named, PolicySpec, VhostLimitsSpec};
use crate::error::{ApiError, Reply, found};
use crate::lenient;

const LIMITS: &str = "vhost-limits";
const OPERATOR_POLICY: &str = "operator_policy";

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct ParameterValue {
    pub(crate) value: Json,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct ParameterSpec {
    pub(crate) component: String,
    pub(crate) value: Json,
    /// Only in an export: the user whose rights a link has. Without one it has all, and with an empty
    /// one it does not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) author: Option<String>,
}

/// What a parameter stands for.
pub(crate) enum Setting {
    Limits(VhostLimitsSpec),
    OperatorPolicy(PolicySpec),
    Link(Parameter),
    Unknown,
}

impl ParameterValue {
    pub(crate) fn globals(operator: &Operator) -> Reply<Vec<Named<Self>>> {
        let named = |it: Parameter| Named::new(&it.name, Self { value: it.value });
        Ok(operator.global_parameters()?.into_iter().map(named).collect())
    }

    pub(crate) fn find_global(operator: &Operator, name: &str) -> Reply<Option<Named<Self>>> {
        Ok(Self::globals(operator)?.into_iter().find(|it| it.name == name))
    }

    pub(crate) fn put_global(self, name: &str) -> Change {
        let (component, name) = (Name::default(), name.into());
        Change::PutGlobalParameter(Parameter { component, name, value: self.value, author: None })
    }
}

impl ParameterSpec {
    pub(crate) fn list(operator: &Operator, vhost: Option<&str>) -> Reply<Vec<Named<Self>>> {
        let mut all = Self::list_with_authors(operator, vhost)?;
        all.iter_mut().for_each(|it| it.spec.author = None);
        Ok(all)
    }

    pub(crate) fn find(
        operator: &Operator,
        vhost: &str,
        component: &str,
        name: &str,
    ) -> Reply<Named<Self>> {
        let mut all = Self::list(operator, Some(vhost))?.into_iter();
        found(all.find(|it| it.name == name && it.spec.component == component))
    }

    pub(crate) fn list_with_authors(
        operator: &Operator,
        vhost: Option<&str>,
    ) -> Reply<Vec<Named<Self>>> {
        let mut all = vec![];
        let mut add = |vhost: &str, component: &str, name: &str, (value, author)| {
            all.push(Named::within(
                vhost,
                name,
                Self { component: component.into(), value, author },
            ));
        };
        for (vhost, kept) in operator.parameters(vhost)? {
            // Or it would gain rights by an export and an import.
            let author = match kept.author {
                Some(author) if operator.is_administrator(&author) => None,
                author => Some(
                    author.as_ref().and_then(Author::user).map(Name::to_string).unwrap_or_default(),
                ),
            };
            add(&vhost, &kept.component, &kept.name, (kept.value, author));
        }
        for vhost in operator.vhosts(vhost)? {
            if let Some(limits) = VhostLimitsSpec::of(&vhost.settings) {
                add(&vhost.name, LIMITS, "limits", (json!(limits), None));
            }
        }
        for policy in PolicySpec::list(operator, PolicyKind::Operator, vhost)? {
            add(
                &policy.vhost.unwrap_or_default(),
                OPERATOR_POLICY,
                &policy.name,
                (json!(policy.spec), None),
            );
        }
        Ok(all)
    }

    pub(crate) fn setting(&self, name: &str) -> Reply<Setting> {
        let Self { component, value, author } = self;
        let invalid = |error| ApiError::bad_request(format!("value: {error}"));
        Ok(match component.as_str() {
            LIMITS => Setting::Limits(lenient::object(value).map_err(invalid)?),
            OPERATOR_POLICY => Setting::OperatorPolicy(lenient::object(value).map_err(invalid)?),
            link if COMPONENTS.contains(&link) => {
                let author = match author.as_deref() {
                    None => Some(Author::Broker),
                    Some("") => None,
                    Some(user) => Some(Author::User(user.into())),
                };
                Setting::Link(Parameter {
                    component: link.into(),
                    name: name.into(),
                    value: value.clone(),
                    author,
                })
            }
            _ => Setting::Unknown,
        })
    }
}
