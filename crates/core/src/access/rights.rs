//! What somebody may do in one vhost, whether a token or the stored permissions say so.

use std::collections::BTreeMap;
use std::sync::Arc;

use fancy_regex::escape;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::Resource;
use crate::topology::Topology;
use crate::{
    Action, DEFAULT_EXCHANGE, Error, Matcher, Message, Name, Permission, Scope, Separator,
    TOPIC_EXCHANGE, TopicPermission,
};

const CLIENT_ID: &str = "{client_id}";

/// Whose rights something acts with, also when its client is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub(crate) user: Name,
    /// Those of its token that are for this vhost. A stored user has none.
    pub(crate) scopes: Option<Arc<[Scope]>>,
}

impl Identity {
    pub(crate) fn new(user: &Name, scopes: Option<&[Scope]>, vhost: &str) -> Self {
        let own = |scopes: &[Scope]| {
            let here = scopes.iter().filter(|scope| scope.vhost.is_match(vhost));
            here.map(|scope| map_scope(scope, |it| personalise(it, user, vhost))).collect()
        };
        Self { user: user.clone(), scopes: scopes.map(own) }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Rights {
    /// Not even to enter.
    #[default]
    None,
    All,
    Stored(Arc<(Permission, Vec<TopicPermission>)>),
    Scoped(Arc<[Scope]>),
}

impl Rights {
    fn of(permission: Permission, topics: Vec<TopicPermission>) -> Self {
        let Permission { configure, write, read } = &permission;
        match topics.is_empty() && [configure, write, read].iter().all(|it| it.permits_all()) {
            true => Self::All,
            false => Self::Stored(Arc::new((permission, topics))),
        }
    }

    #[inline]
    pub(crate) fn are_all(&self) -> bool {
        matches!(self, Self::All)
    }

    pub(crate) fn are_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub(crate) fn permit(&self, action: Action, name: &str) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Stored(stored) => stored.0.names_for(action).permits(name),
            Self::Scoped(scopes) => scopes_for(scopes, action, name).next().is_some(),
        }
    }

    pub(crate) fn permit_exchange(&self, action: Action, name: &str) -> bool {
        self.permit(action, if name == DEFAULT_EXCHANGE { "amq.default" } else { name })
    }

    pub(crate) fn check_exchange(
        &self,
        action: Action,
        name: &str,
        user: &Name,
        vhost: &str,
    ) -> Result<(), Error> {
        if self.permit_exchange(action, name) {
            return Ok(());
        }
        Err(Error::AccessRefused {
            action,
            resource: Resource::exchange(name, vhost),
            user: user.clone(),
        })
    }

    /// The queue of a session stands for topics, so only those who have a right to all of them
    /// may reach it by its name.
    pub(crate) fn check_queue(
        &self,
        action: Action,
        name: &str,
        user: &Name,
        topology: &Topology,
    ) -> Result<(), Error> {
        let is_limited = |action| self.limit_keys(action, TOPIC_EXCHANGE);
        let lacks_topics = match action {
            Action::Configure => is_limited(Action::Read) || is_limited(Action::Write),
            _ => is_limited(action),
        };
        let is_of_sessions =
            || topology.queue(name).is_ok_and(|it| topology.is_of_sessions(&it.spec));
        let resource = match self.permit(action, name) {
            false => Resource::queue(name, topology.vhost()),
            true if lacks_topics && is_of_sessions() => {
                Resource::topic("#", TOPIC_EXCHANGE, topology.vhost())
            }
            true => return Ok(()),
        };
        Err(Error::AccessRefused { action, resource, user: user.clone() })
    }

    /// For a message whose address is resolved.
    pub(crate) fn check_publish(
        &self,
        message: &Message,
        user: &Name,
        topology: &Topology,
    ) -> Result<(), Error> {
        let exchange = &message.exchange;
        self.check_exchange(Action::Write, exchange, user, topology.vhost())?;
        let key = self.forbidden_key(Action::Write, exchange, message);
        key.filter(|_| topology.has_topics(exchange)).map_or(Ok(()), |key| {
            Err(write_refused(Resource::topic(&key, exchange, topology.vhost()), user))
        })
    }

    /// For dead letters and unroutable messages, which keep their own keys unless given one.
    pub(crate) fn check_outlet(
        &self,
        (exchange, key): (&str, Option<&str>),
        user: &Name,
        topology: &Topology,
    ) -> Result<(), Error> {
        self.check_exchange(Action::Write, exchange, user, topology.vhost())?;
        // One that does not exist may yet be declared as a topic exchange.
        let has_topics = exchange != DEFAULT_EXCHANGE
            && topology.exchange(exchange).ok().is_none_or(|it| it.has_topics());
        let is_permitted = match key {
            _ if !has_topics => true,
            Some(key) => self.permit_key(Action::Write, exchange, key),
            None => !self.limit_keys(Action::Write, exchange),
        };
        let resource = || Resource::topic(key.unwrap_or("#"), exchange, topology.vhost());
        if is_permitted { Ok(()) } else { Err(write_refused(resource(), user)) }
    }

    /// Whether only some keys of this exchange are permitted, should it be a topic exchange.
    pub(crate) fn limit_keys(&self, action: Action, exchange: &str) -> bool {
        !self.has_keys(action, exchange, Matcher::permits_all)
    }

    /// The first of a message's keys that is not permitted on a topic exchange.
    pub(crate) fn forbidden_key(
        &self,
        action: Action,
        exchange: &str,
        message: &Message,
    ) -> Option<Name> {
        if !self.limit_keys(action, exchange) {
            return None;
        }
        let own = message.subject.written_with(Separator::Dot);
        let keys = || [&*own].into_iter().chain(message.copies().map(Name::as_str));
        let is_permitted = |key: &str| self.permit_key(action, exchange, key);
        // A reader need only be one of the addressees, while a writer names them all.
        if action == Action::Read && keys().any(is_permitted) {
            return None;
        }
        keys().find(|key| !is_permitted(key)).map(Name::from)
    }

    /// To those who use slashes, one in a dotted key is a separator too. So the key must also pass
    /// as they see it, unless the expression speaks of slashes itself.
    pub(crate) fn permit_key(&self, action: Action, exchange: &str, key: &str) -> bool {
        self.has_keys(action, exchange, |keys| {
            let is_ambiguous = key.contains('/') && !keys.as_str().contains('/');
            keys.permits(key) && (!is_ambiguous || keys.permits(&key.replace('/', ".")))
        })
    }

    pub(crate) fn read_all(&self) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Stored(it) => {
                it.0.read.permits_all() && it.1.iter().all(|it| it.read.permits_all())
            }
            Self::Scoped(scopes) => scopes.iter().any(|it| {
                it.action == Action::Read && it.resource.permits_all() && it.key.permits_all()
            }),
        }
    }

    pub(crate) fn for_client(self, client_id: Option<&str>) -> Self {
        client_id.map_or(self.clone(), |id| self.with(CLIENT_ID, &escape(id)))
    }

    fn has_keys(&self, action: Action, exchange: &str, test: impl Fn(&Matcher) -> bool) -> bool {
        match self {
            Self::None | Self::All => true,
            Self::Stored(stored) => {
                let rule = stored.1.iter().find(|rule| rule.exchange == exchange);
                rule.is_none_or(|rule| test(rule.keys_for(action)))
            }
            Self::Scoped(scopes) => scopes_for(scopes, action, exchange).any(|it| test(&it.key)),
        }
    }

    /// Shares what has no such variable.
    fn with(self, variable: &str, expression: &str) -> Self {
        let has_it = |matcher: &Matcher| matcher.as_str().contains(variable);
        let fill = |matcher: &Matcher| matcher.with(variable, expression);
        match self {
            Self::Stored(it)
                if it.1.iter().any(|rule| has_it(&rule.write) || has_it(&rule.read)) =>
            {
                let rules = it.1.iter().map(|rule| map_rule(rule, fill));
                Self::Stored(Arc::new((it.0.clone(), rules.collect())))
            }
            Self::Scoped(it) if it.iter().any(|it| has_it(&it.resource) || has_it(&it.key)) => {
                Self::Scoped(it.iter().map(|scope| map_scope(scope, fill)).collect())
            }
            same => same,
        }
    }
}

/// The permissions of the stored users in one vhost.
#[derive(Default)]
pub(crate) struct Grants {
    by_user: HashMap<Name, Grant>,
    topic_permission_count: usize,
}

#[derive(Default)]
pub(crate) struct Grant {
    pub(crate) permission: Option<Permission>,
    /// By exchange.
    pub(crate) topics: BTreeMap<Name, TopicPermission>,
    /// What those come to, with `{client_id}` left as it is.
    rights: Rights,
    /// The same, where it stands for any id.
    widest: Rights,
    /// Its topic permissions alone, which hold for its bindings even while it may not enter.
    keys: Rights,
}

impl Grants {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Name, &Grant)> {
        self.by_user.iter()
    }

    pub(crate) fn get(&self, user: &str) -> Option<&Grant> {
        self.by_user.get(user)
    }

    pub(crate) fn rights_of(&self, identity: &Identity) -> Rights {
        match &identity.scopes {
            Some(scopes) if scopes.is_empty() => Rights::None,
            Some(scopes) => Rights::Scoped(Arc::clone(scopes)),
            None => self.get(&identity.user).map(|it| it.rights.clone()).unwrap_or_default(),
        }
    }

    /// The most that any client of a stored user may do, unless the user has left the vhost.
    pub(crate) fn widest_rights_of(&self, user: &str) -> Option<&Rights> {
        self.get(user).map(|grant| &grant.widest)
    }

    /// If not, [`Self::lets_pass`] need not be asked.
    #[inline]
    pub(crate) fn may_limit_keys_of(&self, maker: &Identity) -> bool {
        self.topic_permission_count > 0 || maker.scopes.is_some()
    }

    /// Whether a binding carries a message, as far as its maker's rights to the keys of a topic
    /// exchange go. That of a user who is gone carries all, as on RabbitMQ.
    #[inline]
    pub(crate) fn lets_pass(
        &self,
        maker: &Identity,
        (action, exchange): (Action, &str),
        message: &Message,
    ) -> bool {
        let passes = |keys: &Rights| keys.forbidden_key(action, exchange, message).is_none();
        match &maker.scopes {
            Some(_) => passes(&self.rights_of(maker)),
            None => self.get(&maker.user).is_none_or(|grant| passes(&grant.keys)),
        }
    }

    pub(crate) fn edit(&mut self, user: &Name, vhost: &str, edit: impl FnOnce(&mut Grant)) {
        let mut grant = self.by_user.remove(user).unwrap_or_default();
        self.topic_permission_count -= grant.topics.len();
        edit(&mut grant);
        self.topic_permission_count += grant.topics.len();
        let own = |rule| map_rule(rule, |it| personalise(it, user, vhost));
        let topics = Vec::from_iter(grant.topics.values().map(own));
        grant.rights =
            grant.permission.clone().map_or(Rights::None, |it| Rights::of(it, topics.clone()));
        grant.keys = Rights::of(Permission::full(), topics);
        grant.widest = grant.rights.clone().with(CLIENT_ID, ".*");
        if grant.permission.is_some() || !grant.topics.is_empty() {
            self.by_user.insert(user.clone(), grant);
        }
    }
}

fn write_refused(resource: Resource, user: &Name) -> Error {
    Error::AccessRefused { action: Action::Write, resource, user: user.clone() }
}

fn scopes_for<'a>(
    scopes: &'a [Scope],
    action: Action,
    name: &'a str,
) -> impl Iterator<Item = &'a Scope> {
    scopes.iter().filter(move |scope| scope.action == action && scope.resource.is_match(name))
}

fn personalise(matcher: &Matcher, user: &str, vhost: &str) -> Matcher {
    matcher.with("{username}", &escape(user)).with("{vhost}", &escape(vhost))
}

fn map_rule(rule: &TopicPermission, map: impl Fn(&Matcher) -> Matcher) -> TopicPermission {
    let exchange = rule.exchange.clone();
    TopicPermission { exchange, write: map(&rule.write), read: map(&rule.read) }
}

fn map_scope(scope: &Scope, map: impl Fn(&Matcher) -> Matcher) -> Scope {
    Scope { resource: map(&scope.resource), key: map(&scope.key), ..scope.clone() }
}
