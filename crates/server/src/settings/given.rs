//! What has been said about the settings, and where.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::path::Path;

use toml::{Spanned, Value};
use warren_core::decode_file;

use super::{KEYS, Reading, SettingsError};

/// Of two entries for one key, the later one counts.
#[derive(Default)]
pub(crate) struct Given(Vec<Entry>);

pub(super) struct Entry {
    key: &'static str,
    pub(super) value: Value,
    origin: Origin,
}

enum Origin {
    /// Its name and the line.
    File(String),
    Variable,
    Flag,
    Program,
}

impl Given {
    pub(crate) fn add_file(&mut self, path: &Path) -> Reading<()> {
        let name = path.display();
        let bytes = std::fs::read(path).map_err(|cause| {
            SettingsError(format!("cannot read the settings file {name}: {cause}"))
        })?;
        let text =
            decode_file(&bytes).map_err(|cause| SettingsError(format!("{name}, {cause}")))?;
        let line_at = |offset| 1 + text[..text.floor_char_boundary(offset)].matches('\n').count();
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |it| it.start));
            // Only the key is quoted, since the value may be a secret.
            let key = text.lines().nth(line - 1).and_then(key_in).map(|key| format!("{key}: "));
            let (key, cause) = (key.unwrap_or_default(), error.message());
            SettingsError(format!("{name}, line {line}: {key}{cause}"))
        })?;
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let place = format!("{name}, line {}", line_at(key.span().start));
            let key = known(key.as_ref()).map_err(|it| SettingsError(format!("{place}: {it}")))?;
            self.0.push(Entry { key, value, origin: Origin::File(place) });
        }
        Ok(())
    }

    /// Looks up only those that it knows. An empty one counts as not set, as templates for
    /// containers often leave them so.
    pub(crate) fn add_variables(&mut self, find: impl Fn(&str) -> Option<OsString>) -> Reading<()> {
        for key in KEYS {
            let name = variable(key);
            let Some(value) = find(&name).filter(|value| !value.is_empty()) else { continue };
            let text =
                value.to_str().ok_or_else(|| SettingsError(format!("{name} is not UTF-8")))?;
            self.0.push(Entry { key, value: text.into(), origin: Origin::Variable });
        }
        Ok(())
    }

    pub(crate) fn add_flags(&mut self, flags: toml::Table) -> Reading<()> {
        for (key, value) in flags {
            self.0.push(Entry { key: known(&key)?, value, origin: Origin::Flag });
        }
        Ok(())
    }

    pub(crate) fn set(&mut self, key: &str, text: String) -> Reading<()> {
        self.0.push(Entry { key: known(key)?, value: text.into(), origin: Origin::Program });
        Ok(())
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.entries(key).next().is_some()
    }

    pub(super) fn entries(&self, key: &str) -> impl Iterator<Item = &Entry> {
        debug_assert!(KEYS.contains(&key), "{key}");
        self.0.iter().filter(move |entry| entry.key == key)
    }
}

impl Entry {
    /// One value or an array in the file, and values with commas between them in a variable.
    pub(super) fn items(&self) -> Vec<Value> {
        match (&self.value, &self.origin) {
            (Value::Array(items), _) => items.clone(),
            (Value::String(text), Origin::Variable | Origin::Program) => {
                text.split(',').map(|item| item.trim().into()).collect()
            }
            (one, _) => vec![one.clone()],
        }
    }

    pub(super) fn blame(&self, cause: impl Display) -> SettingsError {
        SettingsError(match self.origin {
            Origin::File(_) => format!("{self}: {}: {cause}", self.key),
            _ => format!("{self}: {cause}"),
        })
    }
}

/// Where it was said.
impl Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::File(place) => formatter.write_str(place),
            Origin::Variable => formatter.write_str(&variable(self.key)),
            Origin::Flag => write!(formatter, "--{}", self.key.replace('_', "-")),
            Origin::Program => formatter.write_str(self.key),
        }
    }
}

fn variable(key: &str) -> String {
    format!("WARREN_{}", key.to_ascii_uppercase())
}

fn key_in(line: &str) -> Option<&str> {
    KEYS.iter()
        .copied()
        .find(|key| line.trim_start().split([' ', '\t', '=', ':']).next() == Some(key))
}

fn known(key: &str) -> Reading<&'static str> {
    KEYS.iter().copied().find(|it| *it == key).ok_or_else(|| {
        let distance = |known: &&&str| strsim::damerau_levenshtein(known, &key.to_lowercase());
        let near = KEYS.iter().min_by_key(distance).filter(|it| distance(it) <= 1 + key.len() / 5);
        let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
        SettingsError(format!("{}: there is no such key{hint}", key.escape_debug()))
    })
}
