//! A picture of one vhost that is small enough to draw, however much the vhost has.

mod clients;
mod topology;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

pub(super) use self::clients::{Clients, Uses};
use self::clients::{Consumers, Publishers};
use self::topology::{Chosen, ExchangeNode, QueueNode};
use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{Query, Segments};
use crate::openapi::{Routes, showing};
use crate::reply::One;
use crate::spec::Link;

const USUAL_NODES: usize = 30;
const NODES_MAX: usize = 200;

pub(super) fn routes() -> Routes {
    showing::<Map>().routes(routes!(show))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wish {
    /// Keeps the queues whose name contains this, in any case, and what they are connected to.
    name: Option<String>,
    /// How many to give of each kind, besides those that are asked for: 30 by default.
    #[param(maximum = 200)]
    limit: Option<usize>,
    /// Is given in any case. It may be repeated.
    #[serde(skip)]
    #[param(required = false)]
    queue: Vec<String>,
    /// Is given in any case. It may be repeated.
    #[serde(skip)]
    #[param(required = false)]
    exchange: Vec<String>,
}

impl Wish {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(USUAL_NODES)
    }
}

/// Its counts are running ones, so the difference between two calls gives rates.
#[derive(Serialize, ToSchema)]
struct Map {
    /// Milliseconds since 1970.
    timestamp: u64,
    publishers: Vec<Publishers>,
    exchanges: Vec<ExchangeNode>,
    queues: Vec<QueueNode>,
    consumers: Vec<Consumers>,
    /// Without those that the default exchange has for every queue.
    bindings: Vec<Link>,
    omitted: Omitted,
}

/// How many more there would be without the limit.
#[derive(Default, Serialize, ToSchema)]
struct Omitted {
    publishers: usize,
    exchanges: usize,
    queues: usize,
    consumers: usize,
    bindings: usize,
}

/// Returns how many it has cut off.
fn cut<T>(items: &mut Vec<T>, count: usize) -> usize {
    items.drain(count.min(items.len())..).count()
}

/// Shows the busiest queues of a vhost with their exchanges, bindings, publishers and consumers.
#[utoipa::path(get, path = "/map/{vhost}", params(Wish))]
async fn show(
    call: Call,
    Segments(vhost): Segments<String>,
    Query(mut wish): Query<Wish>,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Reply<One<Map>> {
    let all = |key: &str| pairs.iter().filter(|it| it.0 == key).map(|it| it.1.clone()).collect();
    (wish.queue, wish.exchange) = (all("queue"), all("exchange"));
    if wish.limit().max(wish.queue.len()).max(wish.exchange.len()) > NODES_MAX {
        return Err(ApiError::bad_request(format!("a map has at most {NODES_MAX} of each kind")));
    }
    call.api.take_census().await;
    let (timestamp, limit, name) = ((call.api.node.clock)().0, wish.limit(), vhost.as_str().into());
    let choose = move |call: &Call| {
        let mut omitted = Omitted::default();
        Ok((Chosen::new(call, &vhost, &wish, &mut omitted)?, omitted))
    };
    let (chosen, mut omitted) = call.work(choose).await?;
    let (mut publishers, mut consumers) = clients::around(&call, name, &chosen).await?;
    omitted.publishers = cut(&mut publishers, limit);
    omitted.consumers = cut(&mut consumers, limit);
    let exchanges = chosen.exchanges.iter().map(ExchangeNode::of).collect();
    let queues = chosen.queues.iter().map(QueueNode::of).collect();
    let bindings = chosen.bindings.iter().map(|binding| Link::of(binding)).collect();
    Ok(One::new(Map { timestamp, publishers, exchanges, queues, consumers, bindings, omitted }))
}
