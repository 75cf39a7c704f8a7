//! Filters, sorts and pages a list. Only what is on the page is written as JSON.

mod across;

use std::num::NonZeroUsize;

use ordered_float::OrderedFloat;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::IntoParams;

use crate::columns::Columns;
use crate::error::{ApiError, Reply};
use crate::lenient;
use crate::reply::{Listed, One};

const PAGE_SIZE: usize = 100;
const PAGE_SIZE_MAX: usize = 500;
/// As long as a name. Folding the case of a wide class takes milliseconds.
const FILTER_BYTES_MAX: usize = 255;
/// Of a compiled filter.
const REGEX_BYTES_MAX: usize = 1 << 20;
/// Some 300,000 queues with all their fields.
const LIST_BYTES_MAX: usize = 256 << 20;

/// Something that the core lists.
pub(crate) trait Row {
    /// Whether rows come in the order in which to list them.
    const IS_IN_ORDER: bool = false;

    /// Of those that come in order, the latest first.
    fn time(&self) -> u64 {
        0
    }

    /// What the filter looks at, and what rows are ordered by within their vhost.
    fn name(&self) -> &str;

    fn vhost(&self) -> &str {
        ""
    }

    /// Whether a search finds it by something other than its name.
    fn mentions(&self, _sought: &Regex) -> bool {
        false
    }
}

/// By vhost and name. Those that tie keep their order.
pub(crate) fn sorted<R: Row>(rows: impl IntoIterator<Item = R>) -> Vec<R> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|one, other| place(one).cmp(&place(other)));
    rows
}

fn place(row: &impl Row) -> (&str, &str) {
    (row.vhost(), row.name())
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub(crate) struct Selection {
    /// The fields to keep, with commas between them and dots into them.
    #[param(value_type = String)]
    columns: Columns,
}

impl Selection {
    pub(crate) fn of<T: Serialize>(&self, item: T) -> One<T> {
        let mut output = vec![];
        self.columns.write(&item, &mut output);
        One::written(output)
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub(crate) struct Listing {
    /// Asks for one page, with counts, instead of a plain list.
    #[param(value_type = Option<usize>, minimum = 1)]
    page: Option<NonZeroUsize>,
    /// 100 by default.
    #[param(value_type = Option<usize>, minimum = 1, maximum = 500)]
    page_size: Option<NonZeroUsize>,
    /// Keeps the items whose name contains this, in any case.
    name: String,
    /// The same, but also by a connection's user and client name, or a binding's other end and key.
    search: String,
    /// Takes those two for regular expressions.
    #[serde(deserialize_with = "lenient::scalar")]
    use_regex: bool,
    /// The field to sort by, with dots into it. By default, the vhost and then the name.
    sort: String,
    #[serde(deserialize_with = "lenient::scalar")]
    sort_reverse: bool,
    /// The fields to keep, with commas between them and dots into them.
    #[param(value_type = String)]
    columns: Columns,
}

impl Listing {
    pub(crate) fn of<R: Row, T: Serialize>(
        &self,
        rows: &[R],
        show: impl Fn(&R) -> T,
    ) -> Reply<Listed<T>> {
        let kept = self.choose(rows, &show)?;
        let write = |row: &&R, output: &mut Vec<u8>| self.columns.write(&show(row), output);
        self.page_of(&kept, (rows.len(), kept.len()), write).map(Listed::written)
    }

    fn choose<'a, R: Row, T: Serialize>(
        &self,
        rows: &'a [R],
        show: impl Fn(&R) -> T,
    ) -> Reply<Vec<&'a R>> {
        let (name, search) =
            (self.filter("name", &self.name)?, self.filter("search", &self.search)?);
        let is_kept = |row: &&R| {
            name.as_ref().is_none_or(|it| it.is_match(row.name()))
                && search.as_ref().is_none_or(|it| it.is_match(row.name()) || row.mentions(it))
        };
        let mut kept: Vec<&R> = rows.iter().filter(is_kept).collect();
        self.sort(&mut kept, &show);
        Ok(kept)
    }

    fn page_size(&self) -> usize {
        self.page_size.map_or(PAGE_SIZE, NonZeroUsize::get)
    }

    /// `rows` may end after the page.
    fn page_of<R>(
        &self,
        rows: &[R],
        (total_count, filtered_count): (usize, usize),
        write: impl Fn(&R, &mut Vec<u8>),
    ) -> Reply<Vec<u8>> {
        let Some(page) = self.page.map(NonZeroUsize::get) else {
            return write_array(rows, write, vec![]);
        };
        let page_size = self.page_size();
        if page_size > PAGE_SIZE_MAX {
            let reason = format!("page_size is more than the limit of {PAGE_SIZE_MAX}");
            return Err(ApiError::bad_request(reason).named("invalid_pagination_parameters"));
        }
        let page_count = filtered_count.div_ceil(page_size);
        if page > page_count.max(1) {
            let reason = format!("there is no page {page}, only {page_count}");
            return Err(ApiError::bad_request(reason).named("page_out_of_range"));
        }
        let items = rows.chunks(page_size).nth(page - 1).unwrap_or_default();
        let item_count = items.len();
        let counts =
            Counts { total_count, filtered_count, item_count, page, page_size, page_count };
        let mut output = serde_json::to_vec(&counts).expect("counts are plain data");
        // The items go inside the closing brace.
        output.pop();
        output.extend(br#","items":"#);
        let mut output = write_array(items, write, output)?;
        output.push(b'}');
        Ok(output)
    }

    fn filter(&self, field: &str, text: &str) -> Reply<Option<Regex>> {
        if text.is_empty() {
            return Ok(None);
        }
        if text.len() > FILTER_BYTES_MAX {
            let reason = format!("{field}: longer than the limit of {FILTER_BYTES_MAX} bytes");
            return Err(ApiError::bad_request(reason));
        }
        let pattern = if self.use_regex { text.into() } else { regex::escape(text) };
        let regex =
            RegexBuilder::new(&pattern).case_insensitive(true).size_limit(REGEX_BYTES_MAX).build();
        regex.map(Some).map_err(|error| ApiError::bad_request(format!("{field}: {error}")))
    }

    fn sort<R: Row, T: Serialize>(&self, rows: &mut [&R], show: impl Fn(&R) -> T) {
        if !R::IS_IN_ORDER {
            rows.sort_by_key(|row| place(*row));
        }
        match self.sort.as_str() {
            "" => {}
            "vhost" if !R::IS_IN_ORDER => {}
            "name" => rows.sort_by_key(|row| row.name()),
            path => rows.sort_by_cached_key(|row| SortKey::of(show(row), path)),
        }
        if self.sort_reverse {
            rows.reverse();
        }
    }
}

fn write_array<R>(
    rows: &[R],
    write: impl Fn(&R, &mut Vec<u8>),
    mut output: Vec<u8>,
) -> Reply<Vec<u8>> {
    output.push(b'[');
    for (index, row) in rows.iter().enumerate() {
        if index > 0 {
            output.push(b',');
        }
        write(row, &mut output);
        check_length(output.len())?;
    }
    output.push(b']');
    Ok(output)
}

fn check_length(bytes: usize) -> Reply<()> {
    if bytes <= LIST_BYTES_MAX {
        return Ok(());
    }
    Err(ApiError::bad_request(format!(
        "the list is longer than the limit of {LIST_BYTES_MAX} bytes; \
         ask for a page, or for fewer columns"
    )))
}

/// What comes with the items of a page.
#[derive(Serialize, utoipa::ToSchema)]
pub(crate) struct Counts {
    total_count: usize,
    filtered_count: usize,
    item_count: usize,
    page: usize,
    page_size: usize,
    page_count: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum SortKey {
    Absent,
    Number(OrderedFloat<f64>),
    Text(String),
}

impl SortKey {
    fn of(item: impl Serialize, path: &str) -> Self {
        let json = serde_json::to_value(item).unwrap_or_default();
        match path.split('.').try_fold(&json, |json, name| json.get(name)) {
            None | Some(Json::Null) => Self::Absent,
            Some(Json::Number(number)) => Self::Number(number.as_f64().unwrap_or_default().into()),
            Some(Json::String(text)) => Self::Text(text.clone()),
            Some(other) => Self::Text(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::json;

    use super::*;

    impl Row for String {
        fn name(&self) -> &str {
            self
        }
    }

    #[test]
    fn only_the_rows_of_the_page_are_shown() {
        let rows: Vec<_> = (0..1000).map(|number| format!("{number:03}")).collect();
        let listing = json!({"page": 2, "page_size": 3, "sort": "name", "sort_reverse": true});
        let shown = Cell::new(vec![]);
        let show = |row: &String| shown.set([shown.take(), vec![row.clone()]].concat());
        Listing::deserialize(listing).unwrap().of(&rows, show).unwrap();
        assert_eq!(shown.take(), ["996", "995", "994"]);
    }
}
