//! What operators lay down for a vhost: its settings, permissions, policies and parameters.

use std::collections::BTreeMap;
use std::mem;

use crate::access::Grants;
use crate::limits::check_name;
use crate::rules::Policies;
use crate::storage::Edit;
use crate::{Definition, Error, Name, Parameter, RuleChange, VhostSettings};

#[derive(Default)]
pub(crate) struct Rulebook {
    pub(crate) settings: VhostSettings,
    pub(crate) grants: Grants,
    pub(crate) policies: Policies,
    /// By component and name.
    pub(crate) parameters: BTreeMap<(Name, Name), Parameter>,
}

impl Rulebook {
    pub(super) fn check(&self, change: &RuleChange) -> Result<(), Error> {
        match change {
            RuleChange::PutPolicy(policy) => {
                check_name("a policy's name", &policy.name).and_then(|()| policy.check())
            }
            RuleChange::PutParameter(Parameter { component, name, .. }) => {
                check_name("a parameter's component", component)?;
                check_name("a parameter's name", name)
            }
            _ => Ok(()),
        }
    }

    /// A removal gives no edit if there was nothing to remove.
    pub(super) fn apply(&mut self, change: RuleChange, name: &Name) -> Vec<Edit> {
        let (vhost, mut removed) = (name.clone(), vec![]);
        let put = match change {
            RuleChange::PutSettings(settings) => {
                let old = mem::replace(&mut self.settings, settings.clone());
                let new = define_settings(vhost.clone(), settings);
                removed.extend(define_settings(vhost, old).filter(|_| new.is_none()));
                new
            }
            RuleChange::Permit { user, permission } => {
                self.grants.edit(&user, name, |it| it.permission = Some(permission.clone()));
                Some(Definition::Permission { vhost, user, permission })
            }
            RuleChange::Forbid { user } => {
                self.grants.edit(&user.clone(), name, |grant| {
                    let define = |permission| Definition::Permission { vhost, user, permission };
                    removed.extend(grant.permission.take().map(define));
                });
                None
            }
            RuleChange::PermitTopics { user, permission } => {
                let (exchange, kept) = (permission.exchange.clone(), permission.clone());
                self.grants.edit(&user, name, |grant| drop(grant.topics.insert(exchange, kept)));
                Some(Definition::TopicPermission { vhost, user, permission })
            }
            RuleChange::FreeTopics { user, exchange } => {
                self.grants.edit(&user, name, |grant| {
                    let is_meant = |it: &Name| exchange.as_ref().is_none_or(|one| one == it);
                    for (_, permission) in grant.topics.extract_if(.., |it, _| is_meant(it)) {
                        let (vhost, user) = (vhost.clone(), user.clone());
                        removed.push(Definition::TopicPermission { vhost, user, permission });
                    }
                });
                None
            }
            RuleChange::PutPolicy(policy) => {
                self.policies.put(policy.clone());
                Some(Definition::Policy { vhost, policy })
            }
            RuleChange::RemovePolicy { kind, name } => {
                let policy = self.policies.remove(kind, &name);
                removed.extend(policy.map(|policy| Definition::Policy { vhost, policy }));
                None
            }
            RuleChange::PutParameter(parameter) => {
                let key = (parameter.component.clone(), parameter.name.clone());
                self.parameters.insert(key, parameter.clone());
                Some(Definition::Parameter { vhost, parameter })
            }
            RuleChange::RemoveParameter { component, name } => {
                let gone = self.parameters.remove(&(component, name));
                removed.extend(gone.map(|parameter| Definition::Parameter { vhost, parameter }));
                None
            }
        };
        put.map(Edit::Put).into_iter().chain(removed.into_iter().map(Edit::Delete)).collect()
    }

    pub(super) fn definitions(&self, name: &Name) -> Vec<Definition> {
        let vhost = || name.clone();
        let mut all = Vec::from_iter(define_settings(vhost(), self.settings.clone()));
        for (user, grant) in self.grants.iter() {
            all.extend(grant.permission.iter().cloned().map(|permission| Definition::Permission {
                vhost: vhost(),
                user: user.clone(),
                permission,
            }));
            all.extend(grant.topics.values().cloned().map(|permission| {
                Definition::TopicPermission { vhost: vhost(), user: user.clone(), permission }
            }));
        }
        let (policies, parameters) =
            (self.policies.iter().cloned(), self.parameters.values().cloned());
        all.extend(policies.map(|policy| Definition::Policy { vhost: vhost(), policy }));
        all.extend(parameters.map(|parameter| Definition::Parameter { vhost: vhost(), parameter }));
        all
    }
}

/// The usual ones are not stored.
fn define_settings(vhost: Name, settings: VhostSettings) -> Option<Definition> {
    (settings != VhostSettings::default()).then_some(Definition::Settings { vhost, settings })
}
