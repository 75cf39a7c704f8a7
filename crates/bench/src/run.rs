//! From the first connection to the report.

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::signal::ctrl_c;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use warren_core::GeneratedName;
use warren_transport::Trust;

use crate::cast::{Cast, Keys, Role};
use crate::client::{Client, Protocol};
use crate::consumer::consume;
use crate::course::Course;
use crate::publisher::publish;
use crate::tally::Tally;
use crate::{Error, Options, Report, Result};

/// Fewer than a small backlog of a listener holds.
const OPENED_AT_ONCE: usize = 50;

/// A run that has started has a report, however it ends.
pub async fn run(options: Options) -> Result<Report> {
    let mut crew = Crew::new(options)?;
    if let Err(error) = crew.assemble().await {
        crew.disband().await;
        return Err(error);
    }
    let course = Arc::new(Course::start(Arc::clone(&crew.options)));
    let abandoned = CancellationToken::new();
    tokio::spawn(heed_interrupts([course.winding_down.clone(), abandoned.clone()]));

    let (mut tasks, ended) = (JoinSet::new(), abandoned.child_token());
    let publishers = (0..crew.options.publishers.get()).map(Some);
    let numbers = (0..crew.options.consumers).map(|_| None).chain(publishers);
    for (number, client) in numbers.zip(crew.clients.drain(..)) {
        let publisher = number.map(|it| (it, crew.cast.keys(&crew.options, it)));
        tasks.spawn(take_part(client, Arc::clone(&course), publisher, ended.clone()));
    }
    ended.run_until_cancelled(course.watch()).await;
    ended.cancel();
    let (mut sum, mut first_failure) = (Tally::default(), None);
    for (client, tally, failure) in tasks.join_all().await {
        crew.clients.push(client);
        sum.add(tally, crew.options.shared);
        first_failure = first_failure.or(failure);
    }
    abandoned.run_until_cancelled(crew.disband()).await;
    Ok(Report::new(&course, &sum, first_failure))
}

/// Each Ctrl-C cancels the next token.
async fn heed_interrupts(stages: [CancellationToken; 2]) {
    for stage in stages {
        if ctrl_c().await.is_ok() {
            stage.cancel();
        }
    }
}

/// As the publisher with this number, or else as a consumer. A failure ends the run for all.
async fn take_part(
    mut client: Client,
    course: Arc<Course>,
    publisher: Option<(u16, Keys)>,
    ended: CancellationToken,
) -> (Client, Tally, Option<String>) {
    let mut tally = Tally::default();
    let work = async {
        match &publisher {
            Some((number, keys)) => publish(&mut client, &course, *number, keys).await,
            None => consume(&mut client, &course, &mut tally).await,
        }
    };
    let outcome = ended.run_until_cancelled(work).await;
    ended.cancel();
    let who = if publisher.is_some() { "a publisher" } else { "a consumer" };
    (client, tally, outcome.map(|Err(error)| format!("{who} failed: {error}")))
}

/// The connections of a run.
struct Crew {
    options: Arc<Options>,
    cast: Cast,
    tls: Option<Trust>,
    clients: Vec<Client>,
}

impl Crew {
    fn new(options: Options) -> Result<Self> {
        let [to, from] = options.addresses()?;
        let has_tls = to.has_tls || from.has_tls;
        let tls = has_tls
            .then(|| Trust::load(&options.ca.clone().into(), None))
            .transpose()
            .map_err(Error::of)?;
        let run = GeneratedName::with_prefix("").name()[..8].into();
        Ok(Self { options: Arc::new(options), cast: Cast { run, to, from }, tls, clients: vec![] })
    }

    /// The consumers come first.
    async fn assemble(&mut self) -> Result<()> {
        self.open(Role::Consumer, self.options.consumers).await?;
        self.open(Role::Publisher, self.options.publishers.get()).await
    }

    async fn open(&mut self, role: Role, count: u16) -> Result<()> {
        let Self { options, cast, tls, clients } = self;
        let (parts, tls) = ((0..count).map(|it| cast.part(options, role, it)), tls.as_ref());
        let opening = parts.map(|part| async move { Client::open(&part, tls).await });
        let mut opened = stream::iter(opening).buffered(OPENED_AT_ONCE);
        while let Some(client) = opened.next().await {
            clients.push(client?);
        }
        Ok(())
    }

    /// Removes what it can of the run from the broker. The figures hold, whatever becomes of that.
    async fn disband(&mut self) {
        let may_have_sessions =
            self.cast.from.protocol == Protocol::Mqtt && self.options.is_durable();
        let needs_sweep = may_have_sessions && !self.clients.is_empty();
        self.leave().await;
        if needs_sweep {
            self.open(Role::Sweeper, self.options.consumers).await.ok();
            self.leave().await;
        }
    }

    async fn leave(&mut self) {
        let leaving = join_all(self.clients.drain(..).map(Client::leave));
        timeout(self.options.patience, leaving).await.ok();
    }
}
