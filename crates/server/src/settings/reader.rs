//! Turns what is given into typed values, and notes what is in effect.

use std::fmt::Display;

use toml::Value;

use super::given::{Entry, Given};
use super::values::{Parsed, Secret, filled};
use super::{KEYS, Reading, SettingsError};

pub(super) struct Reader<'a> {
    given: &'a Given,
    /// A line of TOML for each key that has been read.
    lines: Vec<(&'static str, String)>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(given: &'a Given) -> Self {
        Self { given, lines: vec![] }
    }

    pub(super) fn optional<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Reading<Option<T>> {
        let found = self.last(key, |entry| from_toml(&entry.value, &parse))?;
        Ok(found.map(|(entry, value)| {
            // A count looks the same from a variable as from the file.
            let text = entry.value.as_str();
            let count =
                text.and_then(|text| text.parse::<i64>().ok().filter(|it| it.to_string() == text));
            self.note(key, &count.map_or_else(|| entry.value.clone(), Value::from), Some(entry));
            value
        }))
    }

    /// The default is written as in the file.
    pub(super) fn or<T>(
        &mut self,
        key: &'static str,
        default: impl Into<Value>,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Reading<T> {
        if let Some(value) = self.optional(key, &parse)? {
            return Ok(value);
        }
        let default = default.into();
        self.note(key, &default, None);
        from_toml(&default, &parse).map_err(|cause| self.blame(key, cause))
    }

    pub(super) fn list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Reading<Vec<T>> {
        self.list_or(key, vec![], parse)
    }

    pub(super) fn list_or<T>(
        &mut self,
        key: &'static str,
        default: Vec<Value>,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Reading<Vec<T>> {
        let parse_all = |items: &[Value]| items.iter().map(|it| from_toml(it, &parse)).collect();
        if let Some((entry, values)) = self.last(key, |entry| parse_all(&entry.items()))? {
            self.note(key, &entry.items().into(), Some(entry));
            return Ok(values);
        }
        let values = parse_all(&default);
        match default.is_empty() {
            // Or in a saved copy, it would switch off what another key later switches on.
            true => self.remark(key, "= []"),
            false => self.note(key, &default.into(), None),
        }
        values.map_err(|cause| self.blame(key, cause))
    }

    /// It is never shown. In the file it must be a string, since `1_000` is not `1000`.
    pub(super) fn secret<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Reading<Option<T>> {
        let found =
            self.last(key, |entry| parse(entry.value.as_str().ok_or("it needs quotes")?))?;
        Ok(found.map(|(entry, value)| {
            self.remark(key, format_args!("is set, and not shown ({entry})"));
            value
        }))
    }

    pub(super) fn password(&mut self, key: &'static str) -> Reading<Option<Secret>> {
        self.secret(key, |text| filled(text).map(Secret))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.given.has(key)
    }

    /// A key that would be ignored is an error, since whoever set it believes that it protects them.
    pub(super) fn check_needs(&self, pairs: &[(&str, &str)]) -> Reading<()> {
        match pairs.iter().find(|(key, needed)| self.has(key) && !self.has(needed)) {
            Some((key, needed)) => Err(self.blame(key, format_args!("it needs {needed}"))),
            None => Ok(()),
        }
    }

    pub(super) fn blame(&self, key: &str, cause: impl Display) -> SettingsError {
        match self.given.entries(key).last() {
            Some(entry) => entry.blame(cause),
            None => SettingsError(format!("{key}: {cause}")),
        }
    }

    /// A comment in the place of a key's value.
    pub(super) fn remark(&mut self, key: &'static str, text: impl Display) {
        self.lines.push((key, comment(format_args!("{key} {text}"))));
    }

    /// A settings file with all that has been read.
    pub(super) fn into_toml(mut self) -> String {
        self.lines.sort_by_key(|(key, _)| KEYS.iter().position(|it| it == key));
        self.lines.into_iter().map(|(_, line)| line + "\n").collect()
    }

    /// A mistake is one even in an entry that a later one replaces.
    fn last<T>(
        &self,
        key: &str,
        read: impl Fn(&Entry) -> Parsed<T>,
    ) -> Reading<Option<(&'a Entry, T)>> {
        self.given.entries(key).try_fold(None, |_, entry| {
            read(entry).map(|value| Some((entry, value))).map_err(|cause| entry.blame(cause))
        })
    }

    fn note(&mut self, key: &'static str, value: &Value, entry: Option<&Entry>) {
        let origin = entry.map(|entry| format!("  {}", comment(entry))).unwrap_or_default();
        self.lines.push((key, format!("{key} = {value}{origin}")));
    }
}

/// A file's name may have anything in it.
fn comment(text: impl Display) -> String {
    format!("# {text}").replace(char::is_control, " ")
}

fn from_toml<T>(value: &Value, parse: &impl Fn(&str) -> Parsed<T>) -> Parsed<T> {
    match value {
        Value::String(text) => parse(text),
        Value::Integer(number) => parse(&number.to_string()),
        other => Err(format!("expected a string, not this {}", other.type_str())),
    }
}
