//! A client of any protocol: a dialect over a link. `warren demo`, `pub` and `sub` use it too.

mod address;
pub(crate) mod dialect;
mod link;
mod part;

use bytes::{Buf, BytesMut};
use warren_transport::Trust;

pub use self::address::{Address, Protocol};
use self::dialect::Dialect;
pub use self::dialect::Heard;
pub use self::link::Link;
pub use self::part::{Guarantee, Part, Publishing, Subscription, Topics};
use crate::{Error, Result};

pub struct Client {
    link: Link,
    pub(crate) dialect: Box<dyn Dialect>,
    input: BytesMut,
    output: BytesMut,
}

impl Client {
    /// Returns when the client is logged in and, if it is a consumer, subscribed.
    pub async fn open(part: &Part, tls: Option<&Trust>) -> Result<Self> {
        let opening = async {
            let (link, mut output) = (Link::open(&part.address, tls).await?, BytesMut::new());
            let dialect = dialect::start(part, &mut output)?;
            let mut client = Self { link, dialect, input: BytesMut::new(), output };
            client.until(Heard::Ready).await.map(|()| client)
        };
        let opened = tokio::time::timeout(part.patience, opening).await;
        let opened = opened.unwrap_or_else(|_| Err(Error::of("the broker did not answer")));
        opened.map_err(|error| Error::of(format!("{}: {error}", part.address)))
    }

    /// Adds a message to the next flush. `sequence` counts the connection's messages from 0.
    pub fn publish(&mut self, sequence: u32, key: &str, body: &[u8]) {
        self.dialect.publish(sequence, key, body, &mut self.output);
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.link.write(&mut self.output).await
    }

    /// Waits for input. Nothing is lost if it is cancelled.
    pub async fn fill(&mut self) -> Result<()> {
        self.link.read(&mut self.input).await
    }

    /// Handles the input, and leaves for the next flush what that calls for.
    pub fn digest(&mut self, mut hear: impl FnMut(Heard<'_>)) -> Result<()> {
        let mut rest = &self.input[..];
        while !rest.is_empty() {
            match self.dialect.receive(rest, &mut self.output, &mut hear)? {
                0 => break,
                length => rest = &rest[length..],
            }
        }
        self.input.advance(self.input.len() - rest.len());
        Ok(())
    }

    /// Removes what it has made on the broker.
    pub async fn leave(mut self) -> Result<()> {
        self.dialect.take_leave(&mut self.output);
        self.until(Heard::Farewell).await
    }

    async fn until(&mut self, awaited: Heard<'static>) -> Result<()> {
        let mut has_come = false;
        while !has_come {
            self.flush().await?;
            self.fill().await?;
            self.digest(|heard| has_come |= heard == awaited)?;
        }
        self.flush().await
    }
}
