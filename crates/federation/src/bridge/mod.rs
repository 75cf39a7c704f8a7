//! MQTT bridges. What is to go out waits in a durable queue here, and what is to come in waits in a
//! session of the other broker.

mod definition;
mod echoes;

use std::task::Waker;

use futures_util::future::BoxFuture;
use warren_core::{
    Assurance, Bind, Binding, BindingOptions, Command, Destination, Filter, Marks, Name, Pattern,
    Publish, Replay, Sieve, Subject, Subscribe, TOPIC_EXCHANGE, Table, UnixMillis,
};
use warren_mqtt::{Dialect, published_assurance, republish, topic_of};
use warren_transport::{Complaint, Delivered};

use self::echoes::Echoes;
use crate::end::End;
use crate::link::{Course, Feed, Flow, Holding, Progress, Side, durable_queue, for_purpose};
use crate::status::Endpoint;
use crate::work::Terms;

#[derive(PartialEq)]
pub(crate) struct Bridge {
    queue: Name,
    rules: Vec<Rule>,
    pub(crate) client_id: String,
    pub(crate) is_clean: bool,
    /// To be tried in turn.
    pub(crate) dialects: Vec<Dialect>,
}

#[derive(PartialEq)]
struct Rule {
    /// The prefix, and the filter with it: here, and in the other broker.
    sides: [(Name, Pattern); 2],
    /// Whether messages leave each of those sides.
    leaves: [bool; 2],
    /// The most that a message crosses with.
    assurance: Assurance,
    retains: bool,
}

struct Bridging<'a> {
    bridge: &'a Bridge,
    terms: Terms,
    /// For the messages that leave each side.
    sieves: [Vec<(Sieve, &'a Rule)>; 2],
    /// Whether the other broker has granted all the subscriptions of this definition.
    is_subscribed: bool,
    echoes: Echoes,
    has_echoes: bool,
}

impl Bridge {
    pub(crate) fn course(&self, terms: Terms) -> impl Course {
        let sieves = [Side::Source, Side::Destination].map(|side| {
            self.leaving(side)
                .map(|(pattern, rule)| (Sieve::new(Some(pattern.clone())), rule))
                .collect()
        });
        let (is_subscribed, echoes, has_echoes) = Default::default();
        Bridging { bridge: self, terms, sieves, is_subscribed, echoes, has_echoes }
    }

    pub(crate) fn holding(&self) -> Holding {
        Holding {
            queue: self.queue.clone(),
            feeds: self
                .leaving(Side::Source)
                .map(|(it, _)| Feed::Binding(self.binding(it)))
                .collect(),
            subscriptions: self.leaving(Side::Destination).map(|(it, _)| it.clone()).collect(),
        }
    }

    pub(crate) fn endpoints(&self) -> [Endpoint; 2] {
        [Endpoint::of_queue(&self.queue), Endpoint::default()]
    }

    pub(crate) fn publishes_exactly_once(&self) -> bool {
        self.leaving(Side::Source).any(|(_, rule)| rule.assurance == Assurance::ExactlyOnce)
    }

    fn leaving(&self, side: Side) -> impl Iterator<Item = (&Pattern, &Rule)> {
        let rules = self.rules.iter().filter(move |rule| rule.leaves[side as usize]);
        rules.map(move |rule| (&rule.sides[side as usize].1, rule))
    }

    fn binding(&self, pattern: &Pattern) -> Binding {
        Binding::new(TOPIC_EXCHANGE, Destination::Queue(self.queue.clone()), pattern.clone())
    }
}

impl Rule {
    fn replay(&self) -> Replay {
        if self.retains { Replay::IfNew } else { Replay::Never }
    }

    fn options(&self) -> BindingOptions {
        let marks = Marks::new(self.assurance, None).showing_retain_if(self.retains);
        BindingOptions { no_local: true, marks, maker: None }
    }
}

impl Bridging<'_> {
    async fn prepare_queue(&self, end: &mut End) -> Result<(), Complaint> {
        let queue = &self.bridge.queue;
        end.ensure_queue(durable_queue(queue, &for_purpose("bridge", Table::default()))).await?;
        end.ask(Command::SpeakFor(queue.clone())).await?;
        for (pattern, rule) in self.bridge.leaving(Side::Source) {
            let bind = Bind {
                options: rule.options(),
                retained: rule.replay(),
                ..Bind::new(self.bridge.binding(pattern))
            };
            end.ask(Command::Bind(Box::new(bind))).await?;
        }
        Ok(())
    }

    /// It does not wait for the answers, which may be behind a long backlog.
    fn subscribe(&mut self, end: &mut End) {
        let greeting = end.greeting();
        self.has_echoes = greeting.echoes;
        // Before version 5, each subscription brings all retained messages again.
        if greeting.is_resumed && self.is_subscribed {
            return;
        }
        self.is_subscribed = false;
        for (pattern, rule) in self.bridge.leaving(Side::Destination) {
            let filter = Filter { pattern: pattern.clone(), shared_queue: None };
            end.send(Command::Subscribe(vec![Subscribe {
                filter,
                options: rule.options(),
                retained: rule.replay(),
            }]));
        }
    }

    fn rule_for(&self, side: Side, subject: &Subject) -> Option<&Rule> {
        self.sieves[side as usize].iter().find(|(sieve, _)| sieve.passes(subject)).map(|it| it.1)
    }
}

impl Course for Bridging<'_> {
    fn prepare<'a>(
        &'a mut self,
        side: Side,
        end: &'a mut End,
    ) -> BoxFuture<'a, Result<(), Complaint>> {
        Box::pin(async move {
            match side {
                Side::Source => self.prepare_queue(end).await?,
                Side::Destination => self.subscribe(end),
            }
            Ok(())
        })
    }

    fn steer(
        &mut self,
        [local, remote]: [&mut End; 2],
        _: &mut Flow,
        _: &Waker,
    ) -> Result<Progress, Complaint> {
        self.is_subscribed |= remote.unanswered() == 0;
        if !local.is_consuming() {
            local.send(Command::Consume(Box::new(
                self.terms.consume(&self.bridge.queue, &"bridge".into()),
            )));
        }
        Ok(Progress::Going)
    }

    fn convert(&mut self, from: Side, delivered: Delivered, now: UnixMillis) -> Option<Publish> {
        let Delivered { message, retain, .. } = delivered;
        let topic = topic_of(&message.subject);
        if from == Side::Destination
            && self.has_echoes
            && self.echoes.take(&topic, &message.body, now)
        {
            return None;
        }
        let rule = self.rule_for(from, &message.subject)?;
        let (old, new) = (&rule.sides[from as usize].0, &rule.sides[from.other() as usize].0);
        let topic = Name::from_iter([new, topic.strip_prefix(old.as_str())?]);
        if !Subject::is_valid_topic(&topic) {
            return None;
        }
        // Another protocol's transient message may have been confirmed.
        let assurance = published_assurance(&message).unwrap_or(Assurance::AtLeastOnce);
        let terms = (assurance.min(rule.assurance), retain && rule.retains);
        let publish = republish(message, topic, terms, now);
        let (subject, body) = (&publish.message.subject, &publish.message.body);
        if from == Side::Source
            && self.has_echoes
            && self.rule_for(Side::Destination, subject).is_some()
        {
            self.echoes.expect(&subject.text, body, now);
        }
        Some(publish)
    }
}
