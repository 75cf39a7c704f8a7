//! What one node asks of another. A link carries one call at a time.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_core::cluster::Home;

use crate::gossip::Ping;
use crate::link::{Link, REFUSAL};
use crate::node::Node;
use crate::raft::{Proposal, RaftCall, SeatId};
use crate::{Cluster, gossip, raft, site};

/// A link that has had no call for so long is closed. Its caller then makes another.
const IDLE_TIME_MAX: Duration = Duration::from_secs(600);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// A long answer, such as a redrive's, may have nothing to say for a while.
const ANSWER_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Ping(Box<Ping>),
    Raft(SeatId, RaftCall),
    /// For the leader of the definitions to append.
    Propose(Proposal),
    /// Orders and reports follow, until the link ends.
    Site {
        from: Home,
        to: Home,
    },
    Figures {
        since: u64,
    },
    /// For the [`Answerer`].
    Question(Bytes),
}

pub type Answers = Pin<Box<dyn Stream<Item = io::Result<Bytes>> + Send>>;

/// Answers what the management API of another node cannot answer alone.
pub trait Answerer: Send + Sync {
    fn answer(&self, question: Bytes) -> Answers;
}

/// Keeps its link between calls.
#[derive(Default)]
pub(crate) struct Caller(Option<Link>);

impl Caller {
    pub(crate) async fn call<T: DeserializeOwned>(
        &mut self,
        (node, name): (&Node, &str),
        call: &Call,
        patience: Duration,
    ) -> io::Result<T> {
        // It is put back only after a whole exchange.
        let mut link = match self
            .0
            .take()
            .filter(|link| link.other.name == name && link.check_identity(node).is_ok())
        {
            Some(link) => link,
            None => Link::dial(node, name).await?,
        };
        link.writer.write(call).await?;
        let answer = link.reader.read(patience).await?;
        self.0 = Some(link);
        Ok(answer)
    }
}

pub(crate) async fn listen(node: Arc<Node>) {
    loop {
        match node.network.accept().await {
            Ok(opening) => {
                let host = Arc::clone(&node);
                node.spawn(async move {
                    match async { Link::answer(&host, opening.await?).await }.await {
                        Ok(link) => drop(serve(&host, link).await),
                        Err(error) if error.kind() == REFUSAL => {
                            host.peers.complain("a caller", &error)
                        }
                        Err(_) => {}
                    }
                });
            }
            Err(error) => {
                node.peers.complain("a caller", &error);
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn serve(node: &Arc<Node>, mut link: Link) -> io::Result<()> {
    loop {
        let call = link.reader.read(IDLE_TIME_MAX).await?;
        link.check_identity(node)?;
        // One that has joined since its hello must say so in another.
        let is_fellow =
            link.other.cluster.is_some() && link.other.cluster == node.bulletin.borrow().cluster;
        match call {
            Call::Ping(ping) => {
                link.writer.write(&gossip::answer(node, &link.other.name, *ping)?).await?
            }
            _ if !is_fellow => return Ok(()),
            Call::Raft(seat, call) => raft::answer(node, seat, call, &mut link).await?,
            Call::Propose(proposal) => link.writer.write(&node.append(proposal).await).await?,
            Call::Site { from, to } => return site::receive(node, (from, to), link).await,
            Call::Figures { since } => link.writer.write(&node.figures_since(since).await?).await?,
            Call::Question(question) => return answer(node, question, link).await,
        }
    }
}

async fn answer(
    node: &Node,
    question: Bytes,
    Link { mut reader, mut writer, .. }: Link,
) -> io::Result<()> {
    let Some(mut answers) = node.answerer.get().map(|it| it.answer(question)) else {
        return Ok(());
    };
    loop {
        tokio::select! {
            piece = answers.next() => match piece.transpose()? {
                Some(piece) => writer.write(&Some(piece)).await?,
                None => return writer.write(&None::<Bytes>).await,
            },
            // The asker has hung up.
            _ = reader.read::<()>(ANSWER_PATIENCE) => return Ok(()),
        }
    }
}

impl Cluster {
    /// Only the first call counts.
    pub fn set_answerer(&self, answerer: Box<dyn Answerer>) {
        self.0.answerer.get_or_init(|| answerer);
    }

    /// The answer ends with an error if that node is lost meanwhile.
    pub async fn ask(&self, name: &str, question: Bytes) -> io::Result<Answers> {
        let mut link = Link::dial(&self.0, name).await?;
        link.writer.write(&Call::Question(question)).await?;
        let next = async |(node, mut link): (Arc<Node>, Link)| {
            let is_lost = node.until_lost(&link.other.name);
            let piece: Option<Bytes> = tokio::select! {
                piece = link.reader.read(ANSWER_PATIENCE) => piece?,
                lost = is_lost => return Err(lost),
            };
            Ok(piece.map(|piece| (piece, (node, link))))
        };
        Ok(Box::pin(stream::try_unfold((Arc::clone(&self.0), link), next)))
    }
}
