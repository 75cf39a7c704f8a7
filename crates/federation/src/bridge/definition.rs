//! An `mqtt-bridge` parameter.

use serde_json::Value as Json;
use warren_core::{Assurance, Name, Pattern, as_text};
use warren_mqtt::Dialect;

use super::{Bridge, Rule};
use crate::address::{Address, MQTT};
use crate::fields::{Fields, Invalid, Reading, fields_of, items, required};
use crate::link::{Side, own_queue_name};
use crate::work::{Job, Route, Terms};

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
        check_incoming(&rules)?;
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

/// The other broker may send a message once for each subscription that matches it.
fn check_incoming(rules: &[Rule]) -> Reading<()> {
    let remote = Side::Destination as usize;
    let incoming = rules.iter().enumerate().filter(|(_, rule)| rule.leaves[remote]);
    let filters = incoming.map(|(place, rule)| (place, rule.sides[remote].1.text()));
    for (place, filter) in filters.clone() {
        let mut earlier = filters.clone().take_while(|it| it.0 < place);
        if let Some((other, _)) = earlier.find(|it| overlap(it.1, filter)) {
            let problem = format!("it would bring in some topics of topics[{other}] again");
            return Err(Invalid::new(format!("topics[{place}].filter"), problem));
        }
    }
    Ok(())
}

/// Whether some topic matches both.
fn overlap(one: &str, other: &str) -> bool {
    if one.starts_with('$') != other.starts_with('$') {
        return false;
    }
    let (mut ours, mut theirs) = (one.split('/'), other.split('/'));
    loop {
        match (ours.next(), theirs.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
            _ => return false,
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_overlap_if_a_topic_matches_both() {
        for (one, other) in [("a/#", "a"), ("a/+/c", "+/b/#"), ("#", "/"), ("$SYS/+", "$SYS/a")] {
            assert!(overlap(one, other) && overlap(other, one), "{one} {other}");
        }
        for (one, other) in [("a/+", "a"), ("a/+/c", "a/b/d"), ("#", "$SYS/#"), ("a/#", "b/#")] {
            assert!(!overlap(one, other) && !overlap(other, one), "{one} {other}");
        }
    }
}
