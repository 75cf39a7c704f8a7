//! The transactions that a connection has open.

use std::borrow::Cow;

use foldhash::HashMap;
use warren_core::{Command, Name, TransactionId};

use crate::codec::Frame;
use crate::refusal::{Refusal, Result};

/// The core counts the messages of transactions, but knows nothing of their receipts.
const RECEIPT_BYTES_MAX: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Transactions {
    open: HashMap<Name, Transaction>,
    last_id: TransactionId,
    receipt_bytes: usize,
}

pub(super) struct Transaction {
    pub(super) id: TransactionId,
    /// Those of its SENDs. A receipt says that a message is safe, so they wait for the commit.
    receipts: Vec<Name>,
}

impl Transaction {
    pub(super) fn receipts(&self) -> impl Iterator<Item = &str> {
        self.receipts.iter().map(Name::as_str)
    }
}

impl Transactions {
    /// As on RabbitMQ, one that is open already starts afresh.
    pub(super) fn begin(&mut self, frame: &Frame<'_>, open_max: u32) -> Result<Command> {
        let name = name_in(frame)?;
        let replaced = self.remove(&name);
        let max = open_max as usize;
        if self.open.len() >= max {
            return Err(Refusal::TransactionLimit { max, what: "open transactions" }.into());
        }
        self.last_id.0 += 1;
        self.open.insert(name.into(), Transaction { id: self.last_id, receipts: vec![] });
        Ok(replaced.map_or(Command::Barrier, |it| Command::Rollback(it.id)))
    }

    pub(super) fn end(&mut self, frame: &Frame<'_>) -> Result<Transaction> {
        let name = name_in(frame)?;
        self.remove(&name).ok_or_else(|| unknown(&name))
    }

    /// The transaction that a frame is part of.
    #[inline]
    pub(super) fn of(&self, frame: &Frame<'_>) -> Result<Option<TransactionId>> {
        let Some(name) = frame.get("transaction")? else { return Ok(None) };
        self.open.get(&*name).map(|it| Some(it.id)).ok_or_else(|| unknown(&name))
    }

    pub(super) fn hold_receipt(&mut self, frame: &Frame<'_>, receipt: &Name) -> Result<()> {
        if self.receipt_bytes + receipt.len() > RECEIPT_BYTES_MAX {
            let what = "bytes of receipts that wait for a commit";
            return Err(Refusal::TransactionLimit { max: RECEIPT_BYTES_MAX, what }.into());
        }
        let name = name_in(frame)?;
        self.open.get_mut(&*name).ok_or_else(|| unknown(&name))?.receipts.push(receipt.clone());
        self.receipt_bytes += receipt.len();
        Ok(())
    }

    fn remove(&mut self, name: &str) -> Option<Transaction> {
        let transaction = self.open.remove(name)?;
        self.receipt_bytes -= transaction.receipts().map(str::len).sum::<usize>();
        Some(transaction)
    }
}

fn name_in<'a>(frame: &Frame<'a>) -> Result<Cow<'a, str>> {
    frame.id("transaction")?.ok_or_else(|| Refusal::MissingTransaction(frame.verb.name()).into())
}

fn unknown(name: &str) -> Box<Refusal> {
    Refusal::UnknownTransaction(name.into()).into()
}
