//! Near misses of the bindings of a headers exchange.

use foldhash::HashMap;
use serde_json::Value as Json;

use super::{Diagnosis, Slip};
use crate::routing::{MatchMode, holds};
use crate::{Name, Table, Value};

/// A longer value is neither quoted nor compared loosely.
const VALUE_BYTES_MAX: usize = 256;

/// A message's headers, prepared so that a binding costs no more than its own conditions.
pub(crate) struct Headers<'a> {
    /// By name.
    sorted: Vec<&'a (Name, Value)>,
    /// In the same order.
    values: Vec<Option<Likeness>>,
    by_folded_name: HashMap<String, &'a Name>,
}

/// The forms in which two values that differ may be alike.
struct Likeness {
    text: String,
    /// What that text would mean as JSON.
    parsed: Option<Value>,
    described: String,
}

impl Likeness {
    fn of(value: &Value) -> Option<Self> {
        let text = Some(value.to_text()).filter(|text| text.len() <= VALUE_BYTES_MAX)?.to_string();
        let parsed = serde_json::from_str(&text).ok().map(<Value as From<Json>>::from);
        Some(Self { text, parsed, described: described(value) })
    }

    fn slip(&self, other: &Self) -> (Slip, &'static str) {
        let parsed = self.parsed.as_ref().zip(other.parsed.as_ref());
        if self.text == other.text || parsed.is_some_and(|(one, other)| one.means(other)) {
            (Slip::HeaderType, "is of another type")
        } else if self.text.to_lowercase() == other.text.to_lowercase() {
            (Slip::Case, "differs in letter case")
        } else if self.text.trim() == other.text.trim() {
            (Slip::Whitespace, "differs in white space")
        } else {
            (Slip::HeaderValue, "has another value")
        }
    }
}

impl<'a> Headers<'a> {
    pub(crate) fn new(headers: &'a Table) -> Self {
        let sorted = headers.by_name().to_vec();
        Self {
            values: sorted.iter().map(|(_, value)| Likeness::of(value)).collect(),
            by_folded_name: sorted.iter().map(|(name, _)| (fold(name), name)).collect(),
            sorted,
        }
    }

    /// For a binding that does not match.
    pub(crate) fn diagnose(&self, arguments: &Table) -> Option<Diagnosis> {
        let mode = MatchMode::of(arguments).ok()?;
        let (met, unmet): (Vec<_>, Vec<_>) =
            mode.conditions(arguments).partition(|condition| holds(condition, &self.sorted));
        let mut diagnosis = Vec::from_iter(unmet.into_iter().map(|it| self.diagnose_one(it)));
        let is_plain =
            |(slip, _): &(Slip, _)| matches!(slip, Slip::HeaderValue | Slip::HeaderMissing);
        if mode.any {
            diagnosis.retain(|it| !is_plain(it));
        }
        // Another value is usually meant to go elsewhere, unless the rest of the binding fits.
        let plain = diagnosis.iter().filter(|it| is_plain(it)).count();
        let is_near = plain == 0 || (plain == 1 && met.len() + diagnosis.len() > 1);
        diagnosis.sort();
        (is_near && !diagnosis.is_empty()).then_some(diagnosis)
    }

    fn diagnose_one(&self, (name, wanted): &(Name, Value)) -> (Slip, String) {
        let Ok(index) = self.sorted.binary_search_by_key(&name, |(name, _)| name) else {
            return match self.by_folded_name.get(&fold(name)) {
                Some(other) => (
                    Slip::HeaderName,
                    format!(
                        "The binding wants the header '{name}', and the message has '{other}'."
                    ),
                ),
                None => (Slip::HeaderMissing, format!("The message lacks the header '{name}'.")),
            };
        };
        let Some((value, wanted)) = self.values[index].as_ref().zip(Likeness::of(wanted)) else {
            return (Slip::HeaderValue, format!("The header '{name}' has another value."));
        };
        let ((slip, what), value, wanted) =
            (value.slip(&wanted), &value.described, wanted.described);
        (
            slip,
            format!("The header '{name}' {what}: it is {value}, and the binding wants {wanted}."),
        )
    }
}

fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

fn described(value: &Value) -> String {
    let kind = match value {
        Value::Void => return "void".into(),
        Value::Bool(_) => "boolean",
        Value::Integer(_) => "integer",
        Value::Float(_) => "number",
        Value::Decimal { .. } => "decimal",
        Value::Timestamp(_) => "timestamp",
        Value::Text(_) | Value::Bytes(_) => "string",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
    };
    format!("the {kind} {}", value.to_json())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Slip::*;
    use super::*;

    #[test]
    fn a_binding_is_near_if_all_but_a_slip_fits() {
        let cases: [(Json, Json, &[Slip]); 10] = [
            (json!({"n": 3}), json!({"n": "3"}), &[HeaderType]),
            (json!({"n": 3.0}), json!({"n": "3"}), &[HeaderType]),
            (json!({"on": "true"}), json!({"on": true}), &[HeaderType]),
            (json!({"f": "pdf"}), json!({"f": "PDF"}), &[Case]),
            (json!({"doc-type": "pdf"}), json!({"Doc_Type": "pdf"}), &[HeaderName]),
            (json!({"f": "pdf", "n": 3}), json!({"f": "pdf"}), &[HeaderMissing]),
            (json!({"f": "pdf", "n": 3}), json!({"f": "zip", "n": 3}), &[HeaderValue]),
            (json!({"x-match": "any", "f": "pdf", "n": 3}), json!({"n": "3"}), &[HeaderType]),
            (json!({"f": "pdf"}), json!({"f": "zip"}), &[]),
            (json!({"f": "pdf", "n": 3}), json!({}), &[]),
        ];
        let table = |json: &Json| Table::from_iter(json.as_object().unwrap().clone());
        for (arguments, headers, expected) in cases {
            let found = Headers::new(&table(&headers)).diagnose(&table(&arguments));
            let found = Vec::from_iter(found.into_iter().flatten().map(|(slip, _)| slip));
            assert_eq!(found, expected, "{arguments} against {headers}");
        }
    }
}
