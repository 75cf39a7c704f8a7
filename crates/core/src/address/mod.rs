//! Subjects that stand for another address, and those that are the broker's own.

mod reply;

use self::reply::Contents;
pub(crate) use self::reply::Memento;
pub(crate) use self::reply::{Notary, QUEUE_PREFIX, TOPIC_PREFIX};
pub use self::reply::{ReplyTo, Secret};
use crate::access::Rights;
use crate::error::Resource;
use crate::topology::{RESERVED_PREFIX, Topology};
use crate::{
    Action, CORRELATION_HEADER, ClientId, DEFAULT_EXCHANGE, Error, Identity, Message, Name,
    QueueSpec, Separator, Subject, TIME_MS_MAX, TOPIC_EXCHANGE, Value, status,
};

/// Followed by seconds, a slash, and the topic to publish to when they have passed.
const DELAYED_PREFIX: &str = "$delayed/";

/// Whether a message's address may be one that has to be resolved.
#[inline]
pub(crate) fn stands_for_another(message: &Message) -> bool {
    let text = &message.subject.text;
    text.starts_with(['$', '/']) || text.starts_with(QUEUE_PREFIX)
}

/// Where a message is to go.
struct Address {
    exchange: Name,
    subject: Subject,
    delay_ms: Option<u64>,
}

/// Gives a message the address that its own stands for. Returns true for a reply address, which
/// carries the permission of whoever asked for the reply.
#[cold]
pub(crate) fn resolve(
    message: &mut Message,
    topology: &Topology,
    notary: &Notary,
) -> Result<bool, Error> {
    let own = Address::new(&message.exchange, message.subject.clone());
    let token = match &*own.exchange {
        DEFAULT_EXCHANGE => own.subject.text.strip_prefix(QUEUE_PREFIX),
        _ => own.subject.text.strip_prefix(TOPIC_PREFIX).filter(|_| own.is_topic()),
    };
    let Some(Contents { reply_to, requester }) =
        token.and_then(|it| notary.verify(topology.vhost(), it))
    else {
        own.expand(topology)?.apply_to(message);
        return Ok(false);
    };
    // It was checked when it was given out, but permissions may have changed since. Like a binding,
    // it outlives its maker.
    let rights = topology.rulebook.grants.widest_rights_of(&requester);
    let is_permitted = |it: &Address| rights.is_none_or(|rights| it.is_permitted(rights, topology));
    // What is wrong with it is the requester's fault, so the responder's reply just goes nowhere.
    if let Some(address) = Address::of_reply(&reply_to).expand(topology).ok().filter(is_permitted) {
        address.apply_to(message);
        if let Some(correlation) = reply_to.correlation {
            let headers = &mut message.annotations.get_or_insert_default().headers;
            headers.set(CORRELATION_HEADER, Value::Bytes(correlation));
        }
    } else {
        // Or it would reach those who have bound every key, and be retained, without any check.
        Address::new(DEFAULT_EXCHANGE, Subject::dotted(QUEUE_PREFIX)).apply_to(message);
    }
    Ok(true)
}

/// Who asks for a reply.
pub(crate) struct Requester<'a> {
    pub(crate) id: ClientId,
    pub(crate) identity: &'a Identity,
    pub(crate) rights: &'a Rights,
}

/// The token for a message that asks for a reply. There is none for a place that the requester
/// could not publish to, other than an exclusive queue that the broker has named for it.
pub(crate) fn token_for(
    reply_to: &ReplyTo,
    Requester { id, identity, rights }: Requester<'_>,
    topology: &Topology,
    notary: &Notary,
) -> Result<Option<Name>, Error> {
    let (vhost, name) = (topology.vhost(), &reply_to.name);
    // A request that is passed on is answered to whoever made it.
    let prefix = if reply_to.is_topic { TOPIC_PREFIX } else { QUEUE_PREFIX };
    if let Some(token) = name.strip_prefix(prefix).filter(|it| notary.verify(vhost, it).is_some()) {
        return Ok(Some(token.into()));
    }
    // A chosen name could be a path, or come to be another queue's.
    let is_generated = |spec: &QueueSpec| spec.is_inbox || name.starts_with(RESERVED_PREFIX);
    let is_own = !reply_to.is_topic
        && topology.queue(name).is_ok_and(|it| it.spec.owner == Some(id) && is_generated(&it.spec));
    if !is_own && !rights.are_all() {
        let path = follow_path(name).filter(|_| !reply_to.is_topic);
        // A path reaches the responder as it is, so withholding the token would not do.
        if let Some((exchange, key)) = path.filter(|path| path.0 != DEFAULT_EXCHANGE)
            && !Address::new(&exchange, Subject::dotted(&*key)).is_permitted(rights, topology)
        {
            let (resource, user) = (Resource::topic(&key, &exchange, vhost), identity.user.clone());
            return Err(Error::AccessRefused { action: Action::Write, resource, user });
        }
        let address = Address::of_reply(reply_to).expand(topology);
        if !address.is_ok_and(|address| address.is_permitted(rights, topology)) {
            return Ok(None);
        }
    }
    let is_revocable = !is_own && identity.scopes.is_none();
    let requester = if is_revocable { identity.user.clone() } else { Name::default() };
    Ok(Some(notary.sign(vhost, &Contents { requester, reply_to: reply_to.clone() })))
}

impl Address {
    fn of_reply(reply_to: &ReplyTo) -> Self {
        match reply_to.is_topic {
            true => Self::new(TOPIC_EXCHANGE, Subject::slashed(&*reply_to.name)),
            false => Self::new(DEFAULT_EXCHANGE, Subject::dotted(&*reply_to.name)),
        }
    }

    fn is_permitted(&self, rights: &Rights, topology: &Topology) -> bool {
        let key = self.subject.written_with(Separator::Dot);
        rights.permit_exchange(Action::Write, &self.exchange)
            && (!topology.has_topics(&self.exchange)
                || rights.permit_key(Action::Write, &self.exchange, &key))
    }

    fn new(exchange: &str, subject: Subject) -> Self {
        Self { exchange: exchange.into(), subject, delay_ms: None }
    }

    fn is_topic(&self) -> bool {
        self.exchange == TOPIC_EXCHANGE && self.subject.separator == Separator::Slash
    }

    /// What a delayed topic or a path stands for, if a client may publish there.
    fn expand(self, topology: &Topology) -> Result<Self, Error> {
        let text = &self.subject.text;
        let address =
            if let Some(rest) = text.strip_prefix(DELAYED_PREFIX).filter(|_| self.is_topic()) {
                Self::delayed(rest).ok_or(Error::InvalidDelay)?
            } else if self.exchange == DEFAULT_EXCHANGE && topology.queue(text).is_err() {
                let path = follow_path(text)
                    .map(|(exchange, key)| Self::new(&exchange, Subject::dotted(key)));
                path.filter(|path| path.is_open(topology)).unwrap_or(self)
            } else {
                self
            };
        topology.limits().check_key(&address.subject.text)?;
        match status::is_reserved(&address.exchange, &address.subject) {
            true => Err(Error::ReservedSubject),
            false => Ok(address),
        }
    }

    fn delayed(seconds_and_topic: &str) -> Option<Self> {
        let (seconds, topic) = seconds_and_topic.split_once('/').filter(|it| !it.1.is_empty())?;
        let delay_ms = seconds.parse::<u64>().ok()?.checked_mul(1000)?;
        let address = Self::new(TOPIC_EXCHANGE, Subject::slashed(topic));
        let address = Self { delay_ms: (delay_ms > 0).then_some(delay_ms), ..address };
        (delay_ms <= TIME_MS_MAX).then_some(address)
    }

    fn is_open(&self, topology: &Topology) -> bool {
        let takes_publishes = topology.exchange(&self.exchange).is_ok_and(|it| !it.is_internal());
        (self.exchange == DEFAULT_EXCHANGE || takes_publishes)
            && !status::is_reserved(&self.exchange, &self.subject)
    }

    fn apply_to(self, message: &mut Message) {
        // Further subjects were meant for the exchange that it was published to.
        if let Some(annotations) =
            message.annotations.as_mut().filter(|_| self.exchange != message.exchange)
        {
            (annotations.copies, annotations.blind_copies) = Default::default();
        }
        (message.exchange, message.subject) = (self.exchange, self.subject);
        if self.delay_ms.is_some() {
            message.annotations.get_or_insert_default().delay_ms = self.delay_ms;
        }
    }
}

/// The exchange and key of a `reply_to` that is written as a path. Such a one reaches a responder
/// as it is, which answers it through the default exchange like any other.
fn follow_path(path: &str) -> Option<(Name, Name)> {
    let name = |part: &str| Name::from(part.replace("%2F", "/"));
    let parts: Vec<_> = path.strip_prefix('/')?.splitn(4, '/').collect();
    match parts[..] {
        ["queue", queue] | ["amq", "queue", queue] => Some((DEFAULT_EXCHANGE.into(), name(queue))),
        ["topic", key] => Some((TOPIC_EXCHANGE.into(), name(key))),
        ["exchange", exchange] => Some((name(exchange), Name::default())),
        ["exchange", exchange, key] => Some((name(exchange), name(key))),
        _ => None,
    }
}
