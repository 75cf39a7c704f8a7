//! What an operator asks of the cluster.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::Cluster;
use crate::calls::Caller;
use crate::raft::Proposal;
use crate::roster::{Duty, MEMBERS_MAX, RosterChange};
use crate::status::Health;

const CHANGE_TIME_MAX: Duration = Duration::from_secs(10);
const NAME_BYTES_MAX: usize = 63;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("the cluster has no node {0:?}")]
    NoSuchNode(String),
    #[error("a node's name has 1 to {NAME_BYTES_MAX} letters, digits, '.', '_' or '-'")]
    BadName,
    #[error("an address is HOST:PORT")]
    BadAddress,
    #[error("a cluster has at most {MEMBERS_MAX} nodes")]
    TooMany,
    #[error("that would leave the cluster no node to serve it")]
    LastNode,
    #[error("the node {0:?} is down; start it, or remove it first")]
    OtherIsDown(String),
    #[error("that node is being removed")]
    Leaving,
    #[error("the cluster cannot do that now, since too few of its nodes are in reach")]
    Unavailable,
}

impl Cluster {
    pub fn check_member(name: &str, address: &str) -> Result<(), AdminError> {
        let is_plain = |text: &str, more: &str| {
            text.chars().all(|it| it.is_ascii_alphanumeric() || more.contains(it))
        };
        let is_address = |(host, port): (&str, &str)| {
            (1..=255).contains(&host.len())
                && is_plain(host, "._-:[]%")
                && port.parse::<u16>().is_ok()
        };
        match (1..=NAME_BYTES_MAX).contains(&name.len()) && is_plain(name, "._-") {
            false => Err(AdminError::BadName),
            true if !address.rsplit_once(':').is_some_and(is_address) => {
                Err(AdminError::BadAddress)
            }
            true => Ok(()),
        }
    }

    /// It gets its share of the replicas once it is running. A member gets a new address, and stays.
    pub async fn add(&self, name: &str, address: &str) -> Result<(), AdminError> {
        Self::check_member(name, address)?;
        let roster = self.0.roster();
        if !roster.members.contains_key(name) && roster.members.len() >= MEMBERS_MAX {
            return Err(AdminError::TooMany);
        }
        self.change(RosterChange::Add { name: name.into(), address: address.into() }).await
    }

    /// It is a member until its replicas are elsewhere.
    pub async fn remove(&self, name: &str) -> Result<(), AdminError> {
        let down = Vec::from_iter(
            self.status().members.into_iter().filter(|it| it.health == Health::Down),
        );
        match down.first() {
            Some(other)
                if down.iter().all(|it| it.name != name)
                    && self.0.roster().members.contains_key(name) =>
            {
                Err(AdminError::OtherIsDown(other.name.clone()))
            }
            _ => self.set_duty(name, Duty::Removed).await,
        }
    }

    /// It closes its clients and hands on its groups, until it starts again or this is undone.
    pub async fn drain(&self, name: &str, is_drained: bool) -> Result<(), AdminError> {
        self.set_duty(name, if is_drained { Duty::Drained } else { Duty::Full }).await
    }

    pub async fn rebalance(&self) -> Result<(), AdminError> {
        self.change(RosterChange::Rebalance).await
    }

    async fn set_duty(&self, name: &str, duty: Duty) -> Result<(), AdminError> {
        let roster = self.0.roster();
        let member = roster.members.get(name).ok_or_else(|| AdminError::NoSuchNode(name.into()))?;
        let mut others = roster.members.iter().filter(|(other, _)| *other != name);
        if member.duty == Duty::Removed && duty != Duty::Removed {
            Err(AdminError::Leaving)
        } else if duty != Duty::Full
            && !others.any(|(_, it)| it.home.is_some() && it.duty == Duty::Full)
        {
            Err(AdminError::LastNode)
        } else {
            self.change(RosterChange::SetDuty { name: name.into(), duty }).await
        }
    }

    async fn change(&self, change: RosterChange) -> Result<(), AdminError> {
        let (node, mut caller) = (&self.0, Caller::default());
        let made = async {
            loop {
                match node.propose(&mut caller, Proposal::Roster(change.clone())).await {
                    Some(index) => return node.until_applied(index).await,
                    None => sleep(Duration::from_millis(100)).await,
                }
            }
        };
        timeout(CHANGE_TIME_MAX, made).await.map_err(|_| AdminError::Unavailable)
    }
}
