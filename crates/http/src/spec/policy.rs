use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use warren_core::{ApplyTo, Author, Matcher, Name, Operator, Policy, PolicyKind, RuleChange};

use super::Named;
use crate::error::Reply;
use crate::lenient::{self, Object};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct PolicySpec {
    /// A regular expression for names.
    pattern: String,
    #[serde(rename = "apply-to", with = "Target", default = "everything")]
    #[schema(value_type = Target, inline)]
    apply_to: ApplyTo,
    #[serde(default, deserialize_with = "lenient::scalar")]
    priority: i64,
    #[serde(deserialize_with = "lenient::object")]
    #[schema(value_type = Object, example = json!({"max-length": 1000}))]
    pub(crate) definition: Object,
    /// Only in an export: the user whose rights limit what it federates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    author: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "ApplyTo", rename_all = "snake_case")]
enum Target {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

fn everything() -> ApplyTo {
    ApplyTo::All
}

impl PolicySpec {
    pub(crate) fn list(
        operator: &Operator,
        kind: PolicyKind,
        vhost: Option<&str>,
    ) -> Reply<Vec<Named<Self>>> {
        let mut all = Self::list_with_authors(operator, kind, vhost)?;
        all.iter_mut().for_each(|it| it.spec.author = None);
        Ok(all)
    }

    pub(crate) fn list_with_authors(
        operator: &Operator,
        kind: PolicyKind,
        vhost: Option<&str>,
    ) -> Reply<Vec<Named<Self>>> {
        let named = |(vhost, policy): (Name, Policy)| {
            let Policy { name, pattern, apply_to, priority, definition, author, .. } = policy;
            let author = author.filter(|it| !operator.is_administrator(it));
            let author = author.as_ref().and_then(Author::user).map(Name::to_string);
            let (pattern, definition) = (pattern.as_str().into(), definition.to_json());
            Named::within(&vhost, &name, Self { pattern, apply_to, priority, definition, author })
        };
        Ok(operator
            .policies(vhost)?
            .into_iter()
            .filter(|it| it.1.kind == kind)
            .map(named)
            .collect())
    }

    pub(crate) fn put(self, kind: PolicyKind, name: &str) -> Reply<RuleChange> {
        let Self { pattern, apply_to, priority, definition, author } = self;
        let (pattern, definition) = (Matcher::new(&pattern)?, definition.into_iter().collect());
        let (name, author) = (name.into(), author.map(|user| Author::User(user.into())));
        let policy = Policy { kind, name, pattern, apply_to, priority, definition, author };
        policy.upstreams()?;
        Ok(RuleChange::PutPolicy(policy))
    }
}
