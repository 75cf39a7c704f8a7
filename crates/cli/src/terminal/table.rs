//! The API's objects as aligned text.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use serde_json::value::RawValue;
use unicode_width::UnicodeWidthStr;

use super::{print_lines, printable};
use crate::failure::Result;

const GAP: &str = "  ";
/// A longer cell pushes the rest of its own row aside, rather than that of every row.
const WIDTH_MAX: usize = 80;
/// The end of the year 9999, past which RFC 3339 has no form.
const TIME_MS_MAX: u64 = 253_402_300_799_000;

#[derive(Clone, Copy)]
pub(crate) struct Column {
    title: &'static str,
    /// What it needs of an item, as the API's query `columns` takes it.
    pub(crate) fields: &'static str,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Text,
    Count,
    Rate,
    Time,
    Made(fn(&Value) -> String),
}

/// The field of the column with this title, or else the name as it is.
pub(crate) fn field_named<'a>(columns: &[Column], name: &'a str) -> &'a str {
    let is_plain = |it: &&Column| !matches!(it.form, Form::Made(_));
    let column = columns.iter().filter(is_plain).find(|it| it.title.eq_ignore_ascii_case(name));
    column.map_or(name, |it| it.fields)
}

impl Column {
    pub(crate) const fn text(title: &'static str, field: &'static str) -> Self {
        Self { title, fields: field, form: Form::Text }
    }

    pub(crate) const fn count(title: &'static str, field: &'static str) -> Self {
        Self { title, fields: field, form: Form::Count }
    }

    pub(crate) const fn rate(title: &'static str, field: &'static str) -> Self {
        Self { title, fields: field, form: Form::Rate }
    }

    pub(crate) const fn time(title: &'static str, field: &'static str) -> Self {
        Self { title, fields: field, form: Form::Time }
    }

    /// `make` gets the whole item.
    pub(crate) const fn made(
        title: &'static str,
        fields: &'static str,
        make: fn(&Value) -> String,
    ) -> Self {
        Self { title, fields, form: Form::Made(make) }
    }

    fn cell(&self, item: &Value) -> String {
        let value = self.fields.split('.').fold(item, |value, name| &value[name]);
        let text = match self.form {
            Form::Text => plain(value),
            Form::Count => value.as_i64().unwrap_or(0).to_string(),
            Form::Rate => format!("{:.1}", value.as_f64().unwrap_or(0.0)),
            Form::Time => time(value),
            Form::Made(make) => make(item),
        };
        if text.is_empty() { "-".into() } else { printable(&text).into() }
    }
}

/// Items are parsed one at a time, since there may be very many.
pub(crate) fn print(columns: &[Column], items: &[Box<RawValue>]) -> Result {
    let mut rows = vec![Vec::from_iter(columns.iter().map(|it| it.title.to_owned()))];
    for item in items {
        let item = serde_json::from_str(item.get())?;
        rows.push(columns.iter().map(|column| column.cell(&item)).collect());
    }
    let is_number = |index: usize| matches!(columns[index].form, Form::Count | Form::Rate);
    print_aligned(&rows, is_number)
}

pub(crate) fn print_pairs(pairs: &[(impl AsRef<str>, String)]) -> Result {
    let rows =
        pairs.iter().map(|(name, it)| vec![printable(name.as_ref()).into(), printable(it).into()]);
    print_aligned(&Vec::from_iter(rows), |_| false)
}

/// A line for each field that has a value, with dots into what is nested.
pub(crate) fn print_fields(item: &Value) -> Result {
    fn gather(path: String, value: &Value, pairs: &mut Vec<(String, String)>) {
        let mut descend = |name: &str, value| {
            gather(
                if path.is_empty() { name.into() } else { format!("{path}.{name}") },
                value,
                pairs,
            )
        };
        match value {
            Value::Null => {}
            Value::Object(fields) => fields.iter().for_each(|(name, it)| descend(name, it)),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, it)| descend(&index.to_string(), it))
            }
            _ => pairs.push((path, plain(value))),
        }
    }
    let mut pairs = vec![];
    gather(String::new(), item, &mut pairs);
    print_pairs(&pairs)
}

fn print_aligned(rows: &[Vec<String>], is_number: impl Fn(usize) -> bool) -> Result {
    let width = |index: usize| {
        let widths = rows.iter().map(|row| row[index].width());
        widths.filter(|&it| it <= WIDTH_MAX).max().unwrap_or(0)
    };
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    print_lines(rows.iter().map(|row| {
        let cells = row.iter().zip(&widths).enumerate().map(|(index, (cell, width))| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            match is_number(index) {
                true => padding + cell,
                false if index + 1 == row.len() => cell.clone(),
                false => format!("{cell}{padding}"),
            }
        });
        Vec::from_iter(cells).join(GAP)
    }))
}

/// Without JSON's quotes and brackets.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
        Value::Object(fields) => {
            Vec::from_iter(fields.iter().map(|(name, it)| format!("{name}={}", plain(it))))
                .join(" ")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// In UTC, from milliseconds since 1970.
pub(crate) fn time(value: &Value) -> String {
    let time = value.as_u64().map(|it| UNIX_EPOCH + Duration::from_millis(it.min(TIME_MS_MAX)));
    time.map(|it| humantime::format_rfc3339_seconds(it).to_string()).unwrap_or_default()
}
