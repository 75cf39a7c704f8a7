//! Near misses of the bindings of a headers exchange.

use serde_json::Value as Json;

use super::{Diagnosis, Slip};
use crate::routing::{MatchMode, holds};
use crate::{Name, Table, Value};

/// For a binding that does not match. `headers` are sorted by name.
pub(crate) fn diagnose_headers(arguments: &Table, headers: &[&(Name, Value)]) -> Option<Diagnosis> {
    let mode = MatchMode::of(arguments).ok()?;
    let (met, unmet): (Vec<_>, Vec<_>) =
        mode.conditions(arguments).partition(|condition| holds(condition, headers));
    let mut diagnosis = Vec::from_iter(unmet.into_iter().map(|it| diagnose(it, headers)));
    let is_plain = |(slip, _): &(Slip, _)| matches!(slip, Slip::HeaderValue | Slip::HeaderMissing);
    if mode.any {
        diagnosis.retain(|it| !is_plain(it));
    }
    // Another value is usually meant to go elsewhere, unless the rest of the binding fits.
    let plain = diagnosis.iter().filter(|it| is_plain(it)).count();
    let is_near = plain == 0 || (plain == 1 && met.len() + diagnosis.len() > 1);
    diagnosis.sort();
    (is_near && !diagnosis.is_empty()).then_some(diagnosis)
}

fn diagnose((name, wanted): &(Name, Value), headers: &[&(Name, Value)]) -> (Slip, String) {
    let Some((_, value)) = headers.iter().find(|(other, _)| other == name) else {
        let fold = |name: &str| name.trim().to_lowercase().replace('_', "-");
        return match headers.iter().find(|(other, _)| fold(other) == fold(name)) {
            Some((other, _)) => (
                Slip::HeaderName,
                format!("The binding wants the header '{name}', and the message has '{other}'."),
            ),
            None => (Slip::HeaderMissing, format!("The message lacks the header '{name}'.")),
        };
    };
    let (text, wanted_text) = (value.to_text(), wanted.to_text());
    let as_json = |text: &str| serde_json::from_str(text).ok().map(<Value as From<Json>>::from);
    let (slip, what) = if text == wanted_text
        || as_json(&text).zip(as_json(&wanted_text)).is_some_and(|(a, b)| a.means(&b))
    {
        (Slip::HeaderType, "is of another type")
    } else if text.to_lowercase() == wanted_text.to_lowercase() {
        (Slip::Case, "differs in letter case")
    } else if text.trim() == wanted_text.trim() {
        (Slip::Whitespace, "differs in white space")
    } else {
        (Slip::HeaderValue, "has another value")
    };
    let (value, wanted) = (described(value), described(wanted));
    (slip, format!("The header '{name}' {what}: it is {value}, and the binding wants {wanted}."))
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
            let found = diagnose_headers(&table(&arguments), &table(&headers).by_name());
            let found = Vec::from_iter(found.into_iter().flatten().map(|(slip, _)| slip));
            assert_eq!(found, expected, "{arguments} against {headers}");
        }
    }
}
