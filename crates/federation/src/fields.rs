//! Reading a definition, so that each error names its field. None repeats a value: it may be secret.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Map, Value as Json};
use warren_core::{NAME_BYTES_MAX, Name, Table};

const DELAY_SECONDS_MAX: f64 = 86_400.0;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    field: String,
    problem: String,
}

pub(crate) type Reading<T> = Result<T, Invalid>;

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    pub(crate) fn within(self, outer: &str) -> Self {
        Self { field: format!("{outer}.{}", self.field), ..self }
    }
}

/// Those that have not been read yet. A `null` counts as absent.
#[derive(Clone)]
pub(crate) struct Fields(Map<String, Json>);

impl Fields {
    /// Erlang may write an object as a list of pairs.
    pub(crate) fn of(field: &str, value: &Json) -> Reading<Self> {
        let pairs = || serde_json::from_value::<Vec<(String, Json)>>(value.clone()).ok();
        let fields = value.as_object().cloned().or_else(|| pairs().map(Map::from_iter));
        let mut fields = fields.ok_or_else(|| Invalid::new(field, "expected an object"))?;
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    pub(crate) fn override_with(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Reads a field's older name as its present one, unless that is there too.
    pub(crate) fn alias(&mut self, older: &str, present: &str) {
        if let Some(value) = self.take(older) {
            self.0.entry(present).or_insert(value);
        }
    }

    pub(crate) fn take(&mut self, field: &str) -> Option<Json> {
        self.0.remove(field)
    }

    pub(crate) fn read<T>(
        &mut self,
        field: &str,
        expected: &str,
        read: impl FnOnce(&Json) -> Option<T>,
    ) -> Reading<Option<T>> {
        let invalid = || Invalid::new(field, format!("expected {expected}"));
        self.take(field).map(|value| read(&value).ok_or_else(invalid)).transpose()
    }

    pub(crate) fn name(&mut self, field: &str) -> Reading<Option<Name>> {
        self.read(field, "text of up to 255 bytes", |value| {
            value.as_str().filter(|text| text.len() <= NAME_BYTES_MAX).map(Name::from)
        })
    }

    /// Forms send an empty one for none.
    pub(crate) fn filled_name(&mut self, field: &str) -> Reading<Option<Name>> {
        Ok(self.name(field)?.filter(|name| !name.is_empty()))
    }

    pub(crate) fn flag(&mut self, field: &str) -> Reading<Option<bool>> {
        self.read(field, "true or false", Json::as_bool)
    }

    pub(crate) fn count(
        &mut self,
        field: &str,
        range: RangeInclusive<u64>,
    ) -> Reading<Option<u64>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(field, &expected, |value| {
            let whole = || value.as_f64().filter(|it| it.fract() == 0.0 && *it >= 0.0);
            value.as_u64().or_else(|| Some(whole()? as u64)).filter(|it| range.contains(it))
        })
    }

    pub(crate) fn seconds(&mut self, field: &str) -> Reading<Option<Duration>> {
        self.read(field, "seconds, up to a day", |value| {
            let seconds = value.as_f64().filter(|it| (0.0..=DELAY_SECONDS_MAX).contains(it));
            seconds.map(Duration::from_secs_f64)
        })
    }

    pub(crate) fn choice<T: Copy>(
        &mut self,
        field: &str,
        choices: &[(&str, T)],
    ) -> Reading<Option<T>> {
        let names =
            Vec::from_iter(choices.iter().map(|(name, _)| format!("'{name}'"))).join(" or ");
        self.read(field, &names, |value| choices.iter().find(|it| value == it.0).map(|it| it.1))
    }

    pub(crate) fn table(&mut self, field: &str) -> Reading<Table> {
        let fields = self.take(field).map(|value| Self::of(field, &value)).transpose()?;
        Ok(fields.into_iter().flat_map(|it| it.0).collect())
    }

    pub(crate) fn into_rest(self) -> Map<String, Json> {
        self.0
    }

    pub(crate) fn finish(self) -> Reading<()> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |field| Err(Invalid::new(field, "there is no such field")))
    }
}

pub(crate) fn required<T>(field: &str, value: Option<T>) -> Reading<T> {
    value.ok_or_else(|| Invalid::new(field, "it is missing"))
}

/// The items of a list of objects, each read whole.
pub(crate) fn items<T>(
    field: &str,
    value: &Json,
    mut read: impl FnMut(&mut Fields) -> Reading<T>,
) -> Reading<Vec<T>> {
    let list = value.as_array().ok_or_else(|| Invalid::new(field, "expected a list"))?;
    let item = |(index, value): (usize, &Json)| {
        let place = format!("{field}[{index}]");
        let mut fields = Fields::of(&place, value)?;
        let item = read(&mut fields).and_then(|item| fields.finish().map(|()| item));
        item.map_err(|invalid| invalid.within(&place))
    };
    list.iter().enumerate().map(item).collect()
}

pub(crate) fn fields_of(value: &Json) -> Reading<Fields> {
    Fields::of("value", value)
}
