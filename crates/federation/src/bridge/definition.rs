//! An `mqtt-bridge` parameter.

use serde_json::Value as Json;
use warren_core::{Assurance, Name, Pattern, as_text};
use warren_mqtt::Dialect;

use super::{Bridge, Rule};
use crate::address::{Address, MQTT};
use crate::fields::{Fields, Invalid, Reading, items, required};
use crate::plan::{Job, Route, Terms, fields_of, own_queue_name};

/// Each message is tried against them in turn.
const RULES_MAX: usize = 256;
/// From the best to the most widely known.
const DIALECTS: [(&str, Dialect); 3] =
    [("5", Dialect::V5), ("3.1.1-bridge", Dialect::Bridge), ("3.1.1", Dialect::V3)];

impl Bridge {
    pub(crate) fn read(value: &Json, [broker, vhost, name]: [&Name; 3]) -> Reading<Route> {
        let mut fields = fields_of(value)?;
        let addresses =
            [vec![Address::local(vhost)], Address::read_all(&mut fields, "uri", MQTT, vhost)?];
        let rules = items("topics", &required("topics", fields.take("topics"))?, Rule::read)?;
        if !(1..=RULES_MAX).contains(&rules.len()) {
            return Err(Invalid::new("topics", format!("expected 1 to {RULES_MAX} of them")));
        }
        let usual_id = || {
            if vhost == "/" {
                format!("{broker}.{name}")
            } else {
                format!("{broker}.{vhost}.{name}")
            }
        };
        let bridge = Self {
            queue: own_queue_name(&format!("bridge: {name}")),
            rules,
            client_id: text(&mut fields, "client-id")?
                .filter(|it| !it.is_empty())
                .map_or_else(usual_id, String::from),
            is_clean: fields.flag("clean-session")?.unwrap_or(false),
            dialects: fields
                .choice("protocol", &DIALECTS)?
                .map_or(DIALECTS.map(|it| it.1).into(), |it| vec![it]),
        };
        let terms = Terms::read(&mut fields, "prefetch-count")?;
        fields.finish().map(|()| Route { addresses, terms, job: Job::Bridge(bridge) })
    }
}

impl Rule {
    fn read(fields: &mut Fields) -> Reading<Self> {
        let filter = required("filter", text(fields, "filter")?)?;
        let mut side = |field| {
            let prefix = text(fields, field)?.unwrap_or_default();
            if prefix.contains(['+', '#']) {
                return Err(Invalid::new(field, "it can have no wildcard"));
            }
            let whole = format!("{prefix}{filter}");
            // Its messages would come under other topics than it has, and with an echo.
            if whole.starts_with("$share/") {
                return Err(Invalid::new("filter", "it cannot be a shared subscription"));
            }
            let problem = || {
                Invalid::new("filter", format!("with its {field}, it is not a valid topic filter"))
            };
            Ok((prefix, Pattern::slashed(&whole).ok_or_else(problem)?))
        };
        let sides = [side("local-prefix")?, side("remote-prefix")?];
        let directions = [("out", [true, false]), ("in", [false, true]), ("both", [true, true])];
        let qos = fields.count("qos", 0..=2)?.unwrap_or(1);
        Ok(Self {
            sides,
            leaves: required("direction", fields.choice("direction", &directions)?)?,
            assurance: Assurance::of(qos > 0, qos == 2),
            retains: fields.flag("retain")?.unwrap_or(true),
        })
    }
}

fn text(fields: &mut Fields, field: &str) -> Reading<Option<Name>> {
    match fields.name(field)? {
        Some(text) if as_text(text.as_bytes()).is_none() => {
            Err(Invalid::new(field, "it holds a NUL"))
        }
        text => Ok(text),
    }
}
