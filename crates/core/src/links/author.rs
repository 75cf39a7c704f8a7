//! Whose rights a link has in this broker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::access::Principal;
use crate::error::Resource;
use crate::{
    Action, Arrival, Bearer, Broker, Client, Error, Matcher, Name, Scope, Tag, UnixMillis,
};

/// Who has set a parameter or a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Author {
    /// It may do all.
    Broker,
    /// With the rights that the user of this name has at the time.
    User(Name),
    /// With the rights that its token had, for good.
    Token(Box<Bearer>),
}

impl Author {
    pub(crate) fn of(principal: Option<&Principal>) -> Self {
        match principal {
            None => Self::Broker,
            Some(Principal::Stored(account)) => Self::User(account.user.name.clone()),
            Some(Principal::Bearer(bearer)) => {
                Self::Token(Box::new(Bearer { expires: UnixMillis::NEVER, ..(**bearer).clone() }))
            }
        }
    }

    pub fn user(&self) -> Option<&Name> {
        match self {
            Self::Broker => None,
            Self::User(name) => Some(name),
            Self::Token(bearer) => Some(&bearer.user),
        }
    }

    pub fn has(&self, tag: Tag, broker: &Broker) -> bool {
        broker.principal_of(self).is_ok_and(|principal| principal.has(tag))
    }

    /// That it may read all that a queue or an exchange of this name has.
    pub fn check_reading(&self, vhost: &str, name: &str, broker: &Broker) -> Result<(), Error> {
        let (principal, vhost) = (broker.principal_of(self)?, broker.vhost(vhost)?);
        let topology = vhost.topology.read();
        let identity = principal.identity_in(topology.vhost());
        let rights = topology.rulebook.grants.rights_of(&identity);
        rights.check_queue(Action::Read, name, &identity.user, &topology)?;
        if !rights.limit_keys(Action::Read, name) {
            return Ok(());
        }
        let resource = Resource::topic("#", name, topology.vhost());
        Err(Error::AccessRefused { action: Action::Read, resource, user: identity.user.clone() })
    }

    /// A client without a connection.
    pub fn enter<Token: 'static>(
        &self,
        broker: &Arc<Broker>,
        vhost: &str,
    ) -> Result<Client<Token>, Error> {
        let (arrival, principal) = (Arrival::within_process("link"), broker.principal_of(self)?);
        Client::visiting(Arc::clone(broker), arrival, principal, vhost)
    }
}

impl Broker {
    pub(super) fn principal_of(&self, author: &Author) -> Result<Principal, Error> {
        match author {
            Author::User(name) => (self.account(name).map(Principal::Stored))
                .ok_or_else(|| Error::NotFound(Resource::named("user", name))),
            Author::Token(bearer) => Ok(Principal::Bearer(Arc::new((**bearer).clone()))),
            Author::Broker => {
                let scope = |action| {
                    let [vhost, resource, key] = std::array::from_fn(|_| Matcher::anything());
                    Scope { action, vhost, resource, key }
                };
                Ok(Principal::Bearer(Arc::new(Bearer {
                    user: "(broker)".into(),
                    tags: vec![Tag::Administrator.name().into()],
                    scopes: [Action::Configure, Action::Write, Action::Read].map(scope).into(),
                    expires: UnixMillis::NEVER,
                })))
            }
        }
    }
}
