//! A `shovel` parameter, as RabbitMQ has it.

use serde_json::Value as Json;
use warren_amqp::codec::field::ShortBytes;
use warren_amqp::codec::properties::BasicProperties;
use warren_amqp::codec::table::{FieldTable, encode_table};
use warren_core::{Binding, DEFAULT_VHOST, Destination, Name, Pattern, TIME_MS_MAX, Table};

use super::{Ending, Intake, Outlet, Shovel};
use crate::address::{AMQP, Address};
use crate::fields::{Fields, Invalid, Reading, fields_of};
use crate::link::{for_purpose, own_queue_name};
use crate::work::{Acks, Job, Route, Terms};

const DELETE_AFTER: &str = "src-delete-after";
const PROPERTIES: &str = "dest-publish-properties";
const OLDER_NAMES: [(&str, &str); 5] = [
    ("prefetch-count", "src-prefetch-count"),
    ("delete-after", DELETE_AFTER),
    ("add-forward-headers", "dest-add-forward-headers"),
    ("add-timestamp-header", "dest-add-timestamp-header"),
    ("publish-properties", PROPERTIES),
];

impl Shovel {
    pub(crate) fn read(value: &Json, [broker, vhost, name]: [&Name; 3]) -> Reading<Route> {
        let mut fields = fields_of(value)?;
        OLDER_NAMES.into_iter().for_each(|(older, present)| fields.alias(older, present));
        for field in ["src-protocol", "dest-protocol"] {
            fields.choice(field, &[("amqp091", ()), ("local", ())])?;
        }
        let sources = Address::read_all(&mut fields, "src-uri", AMQP, DEFAULT_VHOST)?;
        let destinations = Address::read_all(&mut fields, "dest-uri", AMQP, DEFAULT_VHOST)?;
        let mut terms = Terms::read(&mut fields, "src-prefetch-count")?.with_acks(&mut fields)?;
        terms.reconnect_delay.take_if(|delay| delay.is_zero());
        let ending = read_ending(&mut fields, terms.acks)?;
        // Without acks, what is delivered past the last one that it moves would be lost.
        if ending != Ending::Never && terms.acks == Acks::Never {
            terms.acks = Acks::OnPublish;
        }
        let own_queue = own_queue_name(&format!("shovel: {name} -> {broker}:{vhost}"));
        let mut intake = read_intake(&mut fields, own_queue)?;
        if intake.label.is_empty() {
            intake.label = own_queue_name(&format!("shovel-{name}"));
        }
        let origin = [
            ("shovelled-by", &**broker),
            ("shovel-type", "dynamic"),
            ("shovel-name", name),
            ("shovel-vhost", vhost),
        ];
        let shovel = Self {
            intake,
            outlet: read_outlet(&mut fields)?,
            ending,
            origin: (fields.flag("dest-add-forward-headers")? == Some(true))
                .then(|| Table::from_iter(origin)),
            adds_timestamp: fields.flag("dest-add-timestamp-header")?.unwrap_or(false),
            properties: fields.take(PROPERTIES).map(|it| read_properties(&it)).transpose()?,
        };
        fields.flag("internal")?;
        fields.take("internal_owner");
        fields.finish()?;
        Ok(Route { addresses: [sources, destinations], terms, job: Job::Shovel(shovel) })
    }
}

/// A shovel's definition with its addresses as they are shown, or without those that are invalid.
pub fn shovel_without_logins(value: &Json) -> Json {
    let Ok(mut fields) = fields_of(value) else { return Json::Null };
    let shown = ["src-uri", "dest-uri"].map(|field| {
        let all = Address::read_all(&mut fields, field, AMQP, DEFAULT_VHOST).unwrap_or_default();
        let shown = match &all[..] {
            [one] => one.to_string().into(),
            _ => all.iter().map(Address::to_string).collect(),
        };
        (field.to_owned(), shown)
    });
    fields.into_rest().into_iter().chain(shown).collect()
}

fn read_intake(fields: &mut Fields, own_queue: Name) -> Reading<Intake> {
    let (key, arguments) = (fields.name("src-exchange-key")?, fields.table("src-queue-args")?);
    let (queue, binding, arguments) =
        match (fields.filled_name("src-queue")?, fields.filled_name("src-exchange")?) {
            (Some(queue), None) => (queue, None, arguments),
            (None, Some(exchange)) => {
                let pattern = Pattern::dotted(key.unwrap_or_default());
                let binding =
                    Binding::new(&exchange, Destination::Queue(own_queue.clone()), pattern);
                (own_queue, Some(binding), for_purpose("shovel", arguments))
            }
            (None, None) => {
                return Err(Invalid::new("src-queue", "either it or src-exchange is needed"));
            }
            _ => {
                return Err(Invalid::new(
                    "src-queue",
                    "it cannot be given together with src-exchange",
                ));
            }
        };
    let must_exist = fields.flag("src-predeclared")? == Some(true) && binding.is_none();
    Ok(Intake {
        queue,
        arguments: (!must_exist).then_some(arguments),
        binding,
        label: fields.name("src-consumer-name")?.unwrap_or_default(),
        consumer_arguments: fields.table("src-consumer-args")?,
    })
}

fn read_outlet(fields: &mut Fields) -> Reading<Outlet> {
    let (exchange, key) = (fields.name("dest-exchange")?, fields.name("dest-exchange-key")?);
    let (arguments, must_exist) =
        (fields.table("dest-queue-args")?, fields.flag("dest-predeclared")? == Some(true));
    match fields.filled_name("dest-queue")? {
        Some(_) if exchange.as_ref().is_some_and(|it| !it.is_empty()) => {
            Err(Invalid::new("dest-queue", "it cannot be given together with dest-exchange"))
        }
        Some(name) => Ok(Outlet::Queue { name, arguments: (!must_exist).then_some(arguments) }),
        None => Ok(Outlet::Exchange { name: exchange, key }),
    }
}

fn read_ending(fields: &mut Fields, acks: Acks) -> Reading<Ending> {
    let ending = fields.read(DELETE_AFTER, "'never', 'queue-length' or a number", |value| {
        match value.as_str() {
            Some("never") => Some(Ending::Never),
            Some("queue-length") => Some(Ending::AfterQueueLength),
            _ => value.as_u64().map(Ending::After),
        }
    });
    match (ending?.unwrap_or(Ending::Never), acks) {
        (Ending::After(_), Acks::Never) => {
            Err(Invalid::new(DELETE_AFTER, "with ack-mode 'no-ack' it cannot be a number"))
        }
        (ending, _) => Ok(ending),
    }
}

fn read_properties(value: &Json) -> Reading<Vec<u8>> {
    let mut fields = Fields::of(PROPERTIES, value)?;
    let read = |fields: &mut Fields| {
        let names = [
            "content_type",
            "content_encoding",
            "correlation_id",
            "reply_to",
            "message_id",
            "type",
            "user_id",
            "app_id",
            "cluster_id",
        ];
        let texts = names.map(|name| fields.name(name));
        texts.iter().try_for_each(|text| text.clone().map(drop))?;
        let [
            content_type,
            content_encoding,
            correlation_id,
            reply_to,
            message_id,
            kind,
            user_id,
            app_id,
            cluster_id,
        ] = texts.each_ref().map(|text| Some(ShortBytes(text.as_ref().ok()?.as_ref()?.as_bytes())));
        let expiration = fields.read("expiration", "milliseconds, as text", |value| {
            value
                .as_str()?
                .parse::<u64>()
                .ok()
                .filter(|&it| it <= TIME_MS_MAX)
                .map(|it| it.to_string())
        })?;
        let headers = encode_table(&fields.table("headers")?);
        let properties = BasicProperties {
            content_type,
            content_encoding,
            headers: (!headers.is_empty()).then_some(FieldTable(&headers)),
            delivery_mode: fields.count("delivery_mode", 1..=2)?.map(|it| it as u8),
            priority: fields.count("priority", 0..=u8::MAX.into())?.map(|it| it as u8),
            correlation_id,
            reply_to,
            expiration: expiration.as_ref().map(|it| ShortBytes(it.as_bytes())),
            message_id,
            timestamp: fields.count("timestamp", 0..=u64::MAX)?,
            kind,
            user_id,
            app_id,
            cluster_id,
        };
        Ok(properties.encode())
    };
    let properties: Reading<_> = read(&mut fields);
    properties.and_then(|it| fields.finish().map(|()| it)).map_err(|it| it.within(PROPERTIES))
}
