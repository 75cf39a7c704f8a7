//! Who is in the cluster, and where each group's replicas belong. It is stored by the names of its
//! fields, and every node changes it in the same way at the same entry of the definitions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use warren_core::cluster::{GROUPS, Home};

use crate::raft::SeatId;

/// All vote on the definitions, and each change waits for them all.
pub const MEMBERS_MAX: usize = 15;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub(crate) members: BTreeMap<String, Member>,
    pub(crate) plan: Plan,
    /// Whether the groups have had their replicas once, so that clients may come.
    pub(crate) is_formed: bool,
    pub(crate) wants_rebalance: bool,
    joins: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) address: String,
    /// Whether an operator has changed that, which then overrides the nodes' settings.
    pub(crate) has_moved: bool,
    /// Those that it had before this one. A machine that comes back with one is refused.
    pub(crate) former_disks: Vec<SeatId>,
    /// Its seat among the voters on the definitions, once it has been heard from.
    pub(crate) disk: Option<SeatId>,
    /// While it is in.
    pub(crate) home: Option<Home>,
    /// Tells the join that gave it that from a repeat.
    pub(crate) join: u64,
    /// Of its last motions.
    pub(crate) serial: u64,
    pub(crate) duty: Duty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Duty {
    #[default]
    Full,
    /// It keeps its replicas, but has no clients and leads nothing, until it starts again.
    Drained,
    /// The same, and it leaves once its replicas are elsewhere.
    Removed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// For each group, the one that should lead it first.
    pub(crate) seats: Vec<Vec<Seat>>,
    /// No seat's id is used twice, so a replica that was deleted can never vote again.
    pub(crate) last_seat: SeatId,
    pub(crate) version: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub(crate) id: SeatId,
    pub(crate) member: String,
    pub(crate) disk: SeatId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum RosterChange {
    /// Or gives a member a new address, and ends its removal.
    Add {
        name: String,
        address: String,
    },
    Admit {
        name: String,
        disk: SeatId,
    },
    /// A node that has just started ends its drain.
    Join {
        name: String,
        disk: SeatId,
        join: u64,
        has_just_started: bool,
    },
    PutOut(Home),
    SetDuty {
        name: String,
        duty: Duty,
    },
    Forget {
        name: String,
    },
    Rebalance,
    /// Its node no longer has its replica.
    GiveUp(SeatId),
    /// It counts only if it has the next version.
    Replan(Plan),
    Formed,
}

impl Roster {
    /// The founder has the only seat of each group.
    pub(crate) fn founded_by(
        name: &str,
        disk: SeatId,
        addresses: BTreeMap<String, String>,
    ) -> Self {
        let member = |(other, address): (String, String)| {
            let disk = (other == name).then_some(disk);
            (other, Member { address, disk, ..Member::default() })
        };
        let seats =
            (1..=GROUPS as u64).map(|id| vec![Seat { id, member: name.into(), disk }]).collect();
        let plan = Plan { seats, last_seat: GROUPS as u64, version: 0 };
        Self { members: addresses.into_iter().map(member).collect(), plan, ..Self::default() }
    }

    pub(crate) fn member_at(&self, home: Home) -> Option<(&String, &Member)> {
        self.members.iter().find(|(_, member)| member.home == Some(home))
    }

    /// With the names of their nodes. The definitions' group has no number.
    pub(crate) fn seats_of(&self, group: Option<usize>) -> BTreeMap<SeatId, String> {
        let Some(group) = group else {
            // Every change waits for a node that is in, so that one must get them all.
            let staying =
                self.members.iter().filter(|(_, it)| it.duty != Duty::Removed || it.home.is_some());
            return staying
                .filter_map(|(name, member)| Some((member.disk?, name.clone())))
                .collect();
        };
        self.plan
            .seats
            .get(group)
            .into_iter()
            .flatten()
            .map(|it| (it.id, it.member.clone()))
            .collect()
    }

    /// Returns the home that this has ended, if any.
    pub(crate) fn apply(&mut self, change: RosterChange) -> Option<Home> {
        match change {
            RosterChange::Add { name, address } => {
                if self.members.len() < MEMBERS_MAX || self.members.contains_key(&name) {
                    let member = self.members.entry(name).or_default();
                    member.has_moved |= !member.address.is_empty() && member.address != address;
                    member.address = address;
                    if member.duty == Duty::Removed {
                        (member.duty, self.wants_rebalance) = (Duty::Full, true);
                    }
                }
            }
            RosterChange::Admit { name, disk } => {
                let member = self.members.get_mut(&name).filter(|it| it.disk != Some(disk))?;
                self.wants_rebalance |= member.disk.is_none();
                member.former_disks.extend(member.disk.replace(disk));
                return member.home.take();
            }
            RosterChange::Join { name, disk, join, has_just_started } => {
                let member = self.members.get_mut(&name).filter(|it| {
                    it.disk == Some(disk) && it.join != join && it.duty != Duty::Removed
                })?;
                self.joins += 1;
                (member.join, member.serial) = (join, 0);
                if has_just_started && member.duty == Duty::Drained {
                    member.duty = Duty::Full;
                }
                return member.home.replace(Home::of_node(self.joins));
            }
            RosterChange::PutOut(home) => {
                return self.members.values_mut().find_map(|it| it.home.take_if(|it| *it == home));
            }
            RosterChange::SetDuty { name, duty } => {
                let stays = |(other, it): (&String, &Member)| {
                    *other != name && it.disk.is_some() && it.duty != Duty::Removed
                };
                if duty != Duty::Removed || self.members.iter().any(stays) {
                    self.members.get_mut(&name)?.duty = duty;
                }
            }
            RosterChange::Forget { name } => {
                self.members.get(&name).filter(|it| it.duty == Duty::Removed)?;
                return self.members.remove(&name)?.home;
            }
            RosterChange::GiveUp(id) => {
                self.plan.seats.iter_mut().for_each(|seats| seats.retain(|seat| seat.id != id));
                self.plan.version += 1;
            }
            RosterChange::Rebalance => self.wants_rebalance = true,
            RosterChange::Replan(plan) if plan.version == self.plan.version + 1 => {
                (self.plan, self.wants_rebalance) = (plan, false);
            }
            RosterChange::Replan(_) => {}
            RosterChange::Formed => self.is_formed = true,
        }
        None
    }
}
