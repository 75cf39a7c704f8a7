//! A list of which each node has its own rows.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Listing, Row, SortKey, check_length, place};
use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::reply::{Listed, One};

/// One node's first rows of a list, and how many it has.
#[derive(Default, Serialize, Deserialize)]
struct Share {
    total: usize,
    filtered: usize,
    rows: Vec<(Rank, Box<RawValue>)>,
}

/// What a row is sorted by, and then its time, vhost and name.
type Rank = (SortKey, Reverse<u64>, String, String);

impl Listing {
    /// Each node sends only those that can be on the page.
    pub(crate) async fn across_nodes<R: Row, T: Serialize + 'static>(
        self,
        call: &Call,
        rows: impl FnOnce(&Call) -> Reply<Vec<R>> + Send + 'static,
        show: impl Fn(&R, &Call) -> T + Send + 'static,
    ) -> Reply<Listed<T>> {
        let others = call.repeat_elsewhere().await;
        call.work(move |call| {
            let (rows, show) = (rows(call)?, |row: &R| show(row, call));
            if others.is_empty() && !call.is_asked {
                return self.of(&rows, show);
            }
            let own = self.share(&rows, show)?;
            if call.is_asked {
                return Ok(Listed::written(One::new(own).into_bytes()));
            }
            let others = others.iter().filter_map(|it| serde_json::from_slice(it).ok());
            self.merge([own].into_iter().chain(others)).map(Listed::written)
        })
        .await
    }

    fn share<R: Row, T: Serialize>(&self, rows: &[R], show: impl Fn(&R) -> T) -> Reply<Share> {
        let kept = self.choose(rows, &show)?;
        let needed =
            self.page.map_or(usize::MAX, |page| page.get().saturating_mul(self.page_size()));
        let mut share = Share { total: rows.len(), filtered: kept.len(), rows: vec![] };
        let mut bytes = 0;
        for row in kept.into_iter().take(needed) {
            let chosen = match self.sort.as_str() {
                "" => SortKey::Absent,
                "name" => SortKey::Text(row.name().into()),
                path => SortKey::of(show(row), path),
            };
            let (place, mut json) = (if R::IS_IN_ORDER { ("", "") } else { place(row) }, vec![]);
            self.columns.write(&show(row), &mut json);
            bytes += json.len();
            check_length(bytes)?;
            let rank = (chosen, Reverse(row.time()), place.0.into(), place.1.into());
            share.rows.push((rank, serde_json::from_slice(&json).map_err(ApiError::unavailable)?));
        }
        Ok(share)
    }

    fn merge(&self, shares: impl Iterator<Item = Share>) -> Reply<Vec<u8>> {
        let mut all = Share::default();
        for share in shares {
            (all.total, all.filtered) = (all.total + share.total, all.filtered + share.filtered);
            all.rows.extend(share.rows);
        }
        all.rows.sort_by(|one, other| match self.sort_reverse {
            true => other.0.cmp(&one.0),
            false => one.0.cmp(&other.0),
        });
        self.page_of(&all.rows, (all.total, all.filtered), |row, output| {
            output.extend(row.1.get().as_bytes())
        })
    }
}
