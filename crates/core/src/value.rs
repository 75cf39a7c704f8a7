//! The typed values of headers and arguments.

use std::borrow::Cow;

use ordered_float::OrderedFloat;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use thin_vec::ThinVec;

use crate::{Name, TIME_MS_MAX, text_or_base64};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    Void,
    Bool(bool),
    /// An integer of any width.
    Integer(i64),
    Float(OrderedFloat<f64>),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// Seconds since 1970.
    Timestamp(u64),
    Text(Name),
    Bytes(Vec<u8>),
    Array(Vec<Value>),
    Table(Table),
}

impl Value {
    /// Compares by meaning: 3 is 3.0 but not "3", and the order in a table does not count.
    pub(crate) fn means(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Integer(integer), Self::Float(float))
            | (Self::Float(float), Self::Integer(integer)) => *integer as f64 == float.0,
            (Self::Text(text), Self::Bytes(bytes)) | (Self::Bytes(bytes), Self::Text(text)) => {
                text.as_bytes() == bytes
            }
            (Self::Array(ours), Self::Array(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.means(b))
            }
            (Self::Table(ours), Self::Table(theirs)) => {
                let (ours, theirs) = (ours.by_name(), theirs.by_name());
                ours.len() == theirs.len()
                    && ours.iter().zip(theirs).all(|(a, b)| a.0 == b.0 && a.1.means(&b.1))
            }
            _ => self == other,
        }
    }

    fn depth(&self) -> usize {
        match self {
            Self::Array(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Table(table) => table.depth(),
            _ => 0,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Whether a header switches something on. Text counts, since some protocols have nothing else.
    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true) | Self::Integer(1))
            || self.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(integer) = self { Some(*integer) } else { None }
    }

    /// A header that names a positive time. Text counts, since some protocols have nothing else.
    pub(crate) fn as_millis(&self) -> Option<u64> {
        let millis = match self {
            Self::Integer(integer) => *integer as f64,
            Self::Float(float) => float.0,
            other => other.as_str()?.trim().parse().ok()?,
        };
        (millis >= 1.0).then_some(TIME_MS_MAX.min(millis as u64))
    }

    /// The value for a protocol whose headers are text. The result never holds a NUL.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Void => Cow::Borrowed(""),
            Self::Text(text) => text_or_base64(text.as_bytes()),
            Self::Bytes(bytes) => text_or_base64(bytes),
            Self::Float(float) if !float.is_finite() => Cow::Owned(float.to_string()),
            _ => Cow::Owned(self.to_json().to_string()),
        }
    }

    pub(crate) fn to_json(&self) -> Json {
        match self {
            Self::Void => Json::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Integer(integer) => (*integer).into(),
            Self::Float(float) => float.0.into(),
            Self::Decimal { scale, digits } => {
                (f64::from(*digits) / 10f64.powi(i32::from(*scale))).into()
            }
            Self::Timestamp(seconds) => (*seconds).into(),
            Self::Text(text) => text.as_str().into(),
            Self::Bytes(bytes) => text_or_base64(bytes).into(),
            Self::Array(items) => items.iter().map(Self::to_json).collect(),
            Self::Table(table) => Json::Object(table.to_json()),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Void,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) => match number.as_i64() {
                Some(integer) => Self::Integer(integer),
                None => Self::Float(number.as_f64().unwrap_or(f64::NAN).into()),
            },
            Json::String(text) => Self::Text(text.into()),
            Json::Array(items) => Self::Array(items.into_iter().map(Self::from).collect()),
            Json::Object(fields) => Self::Table(fields.into_iter().collect()),
        }
    }
}

/// Named values in the order in which they were given. Of a repeated name, the first counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Table(ThinVec<(Name, Value)>);

impl Table {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn push(&mut self, name: impl Into<Name>, value: impl Into<Value>) {
        self.0.push((name.into(), value.into()));
    }

    /// Replaces every value of that name.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.remove(name);
        self.push(name, value);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(key, _)| key != name);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, (Name, Value)> {
        self.0.iter()
    }

    /// The entries that count: the first of each name.
    pub fn distinct(&self) -> impl Iterator<Item = &(Name, Value)> {
        let mut seen = foldhash::HashSet::default();
        self.iter().filter(move |(name, _)| seen.insert(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many tables and arrays lie within each other, itself included.
    pub fn depth(&self) -> usize {
        1 + self.iter().map(|(_, value)| value.depth()).max().unwrap_or(0)
    }

    pub fn to_json(&self) -> serde_json::Map<String, Json> {
        // serde_json takes such a name for a sign of its own, and refuses to read the text back.
        let entries = self.distinct().filter(|(name, _)| !name.starts_with("$serde_json::private"));
        entries.map(|(name, value)| (name.to_string(), value.to_json())).collect()
    }

    /// The entries that count, sorted by name.
    pub(crate) fn by_name(&self) -> Vec<&(Name, Value)> {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_by_key(|(name, _)| name);
        entries.dedup_by_key(|(name, _)| name);
        entries
    }
}

impl<N: Into<Name>, V: Into<Value>> FromIterator<(N, V)> for Table {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_compare_by_meaning() {
        let cases = [
            (json!(3), json!(3.0), true),
            (json!(3), json!("3"), false),
            (json!(true), json!(1), false),
            (json!({"a": 1, "b": [2]}), json!({"b": [2.0], "a": 1}), true),
            (json!({"a": 1, "b": 2}), json!({"a": 1}), false),
            (json!([1, 2]), json!([2, 1]), false),
        ];
        for (left, right, expected) in cases {
            let (left, right) = (Value::from(left), Value::from(right));
            assert_eq!((left.means(&right), right.means(&left)), (expected, expected), "{left:?}");
        }
    }

    #[test]
    fn every_value_has_a_text_form_without_nul() {
        let cases = [
            (Value::Void, ""),
            (Value::Bool(true), "true"),
            (Value::Integer(-7), "-7"),
            (Value::Float(1.5.into()), "1.5"),
            (Value::Float(f64::INFINITY.into()), "inf"),
            (Value::Decimal { scale: 2, digits: 314 }, "3.14"),
            (Value::from("añ"), "añ"),
            (Value::from("a\0b"), "YQBi"),
            (Value::Bytes(vec![0xff, 0]), "/wA="),
            (Value::from(json!({"z": [1, "\0"], "a": null})), r#"{"z":[1,"\u0000"],"a":null}"#),
        ];
        for (value, text) in cases {
            assert_eq!(value.to_text(), text);
        }
    }

    #[test]
    fn the_first_of_a_repeated_name_counts() {
        let table: Table = [("z", "1"), ("a", "2"), ("z", "3")].into_iter().collect();
        assert_eq!(table.get("z"), Some(&"1".into()));
        assert_eq!(Json::Object(table.to_json()), json!({"z": "1", "a": "2"}));
        assert_eq!(table.by_name(), [&("a".into(), "2".into()), &("z".into(), "1".into())]);
    }
}
