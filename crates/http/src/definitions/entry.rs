//! Takes a file apart into entries, each of which can say where it is.
//!
//! serde repeats a string that it did not expect, and here one may hold a password. So where the
//! outline is wrong, the errors are our own.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use warren_core::Name;

use crate::error::{ApiError, Reply};
use crate::input::{interpret, parse_text};
use crate::lenient::Object;

const ORIGIN: &str = "original_vhost_name";

pub(super) struct File<'a> {
    whole: Span<'a>,
    fields: BTreeMap<String, &'a RawValue>,
}

/// A part of the file, and the line on which it starts.
#[derive(Clone, Copy)]
struct Span<'a> {
    text: &'a str,
    line: usize,
}

impl<'a> Span<'a> {
    /// From `part`, which lies within it, to its end.
    fn skip_to(self, part: &RawValue) -> Self {
        let (before, text) =
            self.text.split_at(part.get().as_ptr().addr() - self.text.as_ptr().addr());
        Self { text, line: self.line + before.matches('\n').count() }
    }
}

impl<'a> File<'a> {
    pub(super) fn read(text: &'a str) -> Reply<Self> {
        let (whole, value) = (Span { text, line: 1 }, parse_text::<&RawValue>(text)?);
        let fields = serde_json::from_str(value.get())
            .map_err(|_| ApiError::bad_request("definitions must be a JSON object"))?;
        Ok(Self { whole, fields })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(super) fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    /// The vhost that it is the export of, if it says so.
    pub(super) fn origin(&self) -> Option<Entry<'a>> {
        let field = |name: &str| serde_json::from_str::<Json>(self.fields.get(name)?.get()).ok();
        let (name, line) = (field(ORIGIN)?, self.whole.skip_to(self.fields[ORIGIN]).line);
        let place = Place { line, list: ORIGIN, index: None, name: name.as_str().map(Name::from) };
        let given =
            ["metadata", "limits"].into_iter().filter_map(|it| Some((it.into(), field(it)?)));
        let fields = given.chain([("name".into(), name)]).collect();
        Some(Entry { place, text: "", fields })
    }

    /// They are parsed one by one, since all at once would take many times the file's size.
    pub(super) fn entries(
        &self,
        list: &'static str,
    ) -> Reply<impl Iterator<Item = Reply<Entry<'a>>>> {
        let raw = self.fields.get(list);
        let mut rest = raw.map_or(self.whole, |raw| self.whole.skip_to(raw));
        let items: Option<Vec<&RawValue>> = serde_json::from_str(raw.map_or("null", |it| it.get()))
            .map_err(|_| {
                ApiError::bad_request(format!("line {}: {list} must be a list", rest.line))
            })?;
        Ok(items.into_iter().flatten().enumerate().map(move |(index, item)| {
            rest = rest.skip_to(item);
            let place = Place { line: rest.line, list, index: Some(index), name: None };
            let fields: Object = serde_json::from_str(item.get())
                .map_err(|_| place.blame("it must be an object"))?;
            let name =
                ["name", "user", "destination"].iter().find_map(|it| fields.get(*it)?.as_str());
            let place = Place { name: name.map(Into::into), ..place };
            Ok(Entry { place, text: item.get(), fields })
        }))
    }
}

pub(super) struct Entry<'a> {
    pub(super) place: Place,
    text: &'a str,
    fields: Object,
}

impl Entry<'_> {
    pub(super) fn text(&self, field: &str) -> Reply<&str> {
        let text = self.fields.get(field).and_then(|it| it.as_str());
        text.ok_or_else(|| ApiError::bad_request(format!("it needs a string `{field}`")))
    }

    pub(super) fn spec<T: DeserializeOwned>(&self) -> Reply<T> {
        interpret(&self.fields)
    }

    /// Names the line of the field that the problem starts with, or else the entry's first.
    pub(super) fn blame(&self, problem: impl Display) -> ApiError {
        let (problem, own) = (problem.to_string(), Span { text: self.text, line: self.place.line });
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_str(self.text).unwrap_or_default();
        let field = problem.split([':', '.', '[']).next().and_then(|name| fields.get(name));
        let line = field.map_or(own, |field| own.skip_to(field)).line;
        Place { line, ..self.place.clone() }.blame(problem)
    }
}

#[derive(Clone)]
pub(super) struct Place {
    line: usize,
    list: &'static str,
    index: Option<usize>,
    name: Option<Name>,
}

impl Place {
    pub(super) fn blame(&self, problem: impl Display) -> ApiError {
        ApiError::bad_request(format!("line {}: {self}: {problem}", self.line))
    }
}

impl Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.list)?;
        self.index.iter().try_for_each(|index| write!(formatter, "[{index}]"))?;
        self.name.iter().try_for_each(|name| write!(formatter, " '{}'", name.escape_debug()))
    }
}
