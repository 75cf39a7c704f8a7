//! The rule of a headers exchange.

use crate::{Error, Name, RETAINED_ARGUMENT, Table, Value};

const MODE_ARGUMENT: &str = "x-match";

#[derive(Clone, Copy, Debug)]
pub(crate) struct MatchMode {
    pub(crate) any: bool,
    /// Whether arguments that start with `x-` are conditions too.
    with_x: bool,
}

impl MatchMode {
    pub(crate) fn of(arguments: &Table) -> Result<Self, Error> {
        match arguments.get(MODE_ARGUMENT).map(Value::to_text).as_deref() {
            None | Some("all") => Ok(Self { any: false, with_x: false }),
            Some("any") => Ok(Self { any: true, with_x: false }),
            Some("all-with-x") => Ok(Self { any: false, with_x: true }),
            Some("any-with-x") => Ok(Self { any: true, with_x: true }),
            Some(other) => Err(Error::InvalidMatch(other.into())),
        }
    }

    pub(crate) fn conditions(self, arguments: &Table) -> impl Iterator<Item = &(Name, Value)> {
        arguments
            .iter()
            .filter(|(name, _)| name != MODE_ARGUMENT && name != RETAINED_ARGUMENT)
            .filter(move |(name, _)| self.with_x || !name.starts_with("x-"))
    }
}

/// `headers` are sorted by name. A condition without a value asks only that the header is there.
pub(crate) fn holds((name, wanted): &(Name, Value), headers: &[&(Name, Value)]) -> bool {
    let found = headers.binary_search_by_key(&name, |(name, _)| name);
    found.is_ok_and(|index| *wanted == Value::Void || wanted.means(&headers[index].1))
}

pub(super) fn matches(arguments: &Table, headers: &[&(Name, Value)]) -> bool {
    let Ok(mode) = MatchMode::of(arguments) else { return false };
    let (mut conditions, holds) = (mode.conditions(arguments), |it| holds(it, headers));
    if mode.any { conditions.any(holds) } else { conditions.all(holds) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn table(json: serde_json::Value) -> Table {
        json.as_object().unwrap().clone().into_iter().collect()
    }

    #[test]
    fn arguments_are_conditions_on_typed_headers() {
        let cases = [
            (json!({"a": 1, "b": 2}), json!({"b": 2, "a": 1, "c": 3}), true),
            (json!({"a": 1, "b": 2}), json!({"a": 1}), false),
            (json!({"a": 1}), json!({"a": "1"}), false),
            (json!({"a": null}), json!({"a": "anything"}), true),
            (json!({"a": null}), json!({}), false),
            (json!({"x-match": "all"}), json!({}), true),
            (json!({"x-match": "any"}), json!({"a": 1}), false),
            (json!({"x-match": "any", "a": 1, "b": 2}), json!({"a": 0, "b": 2}), true),
            (json!({"x-match": "any", "x-a": 1}), json!({"x-a": 1}), false),
            (json!({"x-match": "any-with-x", "x-a": 1}), json!({"x-a": 1}), true),
            (json!({"x-match": "all", "x-a": 1}), json!({}), true),
            (json!({"x-match": "all-with-x", "x-a": 1}), json!({}), false),
        ];
        for (arguments, headers, expected) in cases {
            let (arguments, headers) = (table(arguments), table(headers));
            assert_eq!(matches(&arguments, &headers.by_name()), expected, "{arguments:?}");
        }
    }
}
