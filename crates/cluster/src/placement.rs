//! Choosing the nodes for each group's replicas, and the one that should lead it.

use std::collections::BTreeMap;

use crate::raft::SeatId;
use crate::roster::{Duty, Plan, Roster, Seat};

const REPLICAS: usize = 3;

/// The next plan, unless the one in force is right. A replica moves only if its node is removed or
/// has lost its disk, or a rebalance is wanted: a node that is down keeps its seats.
pub(crate) fn replan(roster: &Roster) -> Option<Plan> {
    let members = roster.members.iter().filter(|(_, member)| member.duty != Duty::Removed);
    let disks: BTreeMap<&str, SeatId> =
        members.filter_map(|(name, it)| Some((&**name, it.disk?))).collect();
    let mut plan = Plan { version: roster.plan.version + 1, ..roster.plan.clone() };
    for seats in &mut plan.seats {
        seats.retain(|seat| disks.get(&*seat.member) == Some(&seat.disk));
    }
    for group in 0..plan.seats.len() {
        while plan.seats[group].len() < REPLICAS
            && let Some(name) = least_loaded(&plan, &disks, group)
        {
            plan.last_seat += 1;
            plan.seats[group].push(Seat {
                id: plan.last_seat,
                member: name.into(),
                disk: disks[name],
            });
        }
    }
    while roster.wants_rebalance && move_a_seat(&mut plan, &disks, roster.plan.last_seat) {}
    let has_changed = roster.wants_rebalance || plan.seats != roster.plan.seats;
    while has_changed && pass_a_lead(&mut plan, &disks) {}
    has_changed.then_some(plan)
}

fn load(plan: &Plan, name: &str) -> usize {
    plan.seats.iter().flatten().filter(|seat| seat.member == name).count()
}

fn leads(plan: &Plan, name: &str) -> usize {
    plan.seats.iter().filter(|seats| seats.first().is_some_and(|seat| seat.member == name)).count()
}

/// Of those that have no seat in the group.
fn least_loaded<'a>(
    plan: &Plan,
    disks: &BTreeMap<&'a str, SeatId>,
    group: usize,
) -> Option<&'a str> {
    let others =
        disks.keys().filter(|&&name| plan.seats[group].iter().all(|seat| seat.member != name));
    others.min_by_key(|name| load(plan, name)).copied()
}

/// Makes the move that evens the load most. Of equals it takes one in a group that has fewest on the way.
fn move_a_seat(plan: &mut Plan, disks: &BTreeMap<&str, SeatId>, last_old_seat: SeatId) -> bool {
    let moves = (0..plan.seats.len()).filter_map(|group| {
        let (seats, to) = (&plan.seats[group], least_loaded(plan, disks, group)?);
        let place = (0..seats.len()).max_by_key(|&place| load(plan, &seats[place].member))?;
        let gain = load(plan, &seats[place].member).saturating_sub(load(plan, to));
        let old_seats = seats.iter().filter(|seat| seat.id <= last_old_seat).count();
        (gain > 1).then_some((gain, old_seats, group, place, to))
    });
    let Some((.., group, place, to)) = moves.max() else { return false };
    plan.last_seat += 1;
    plan.seats[group][place] = Seat { id: plan.last_seat, member: to.into(), disk: disks[to] };
    true
}

/// Hands a lead from one node to another that has two fewer, through others if it must.
fn pass_a_lead(plan: &mut Plan, disks: &BTreeMap<&str, SeatId>) -> bool {
    for &from in disks.keys() {
        // For each node that a lead can be passed to, the groups and places on the way.
        let mut ways = vec![(from.to_owned(), vec![])];
        let mut next = 0;
        while let Some((name, way)) = ways.get(next).cloned() {
            if leads(plan, &name) + 1 < leads(plan, from) {
                way.into_iter()
                    .for_each(|(group, place): (usize, usize)| plan.seats[group].swap(0, place));
                return true;
            }
            let led = plan
                .seats
                .iter()
                .enumerate()
                .filter(|(_, it)| it.first().is_some_and(|it| it.member == name));
            for (group, seats) in led {
                for (place, seat) in seats.iter().enumerate() {
                    if ways.iter().all(|(known, _)| *known != seat.member) {
                        ways.push((seat.member.clone(), [&way[..], &[(group, place)]].concat()));
                    }
                }
            }
            next += 1;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::roster::{MEMBERS_MAX, RosterChange};

    fn settle(roster: &mut Roster) {
        replan(roster).into_iter().for_each(|plan| _ = roster.apply(RosterChange::Replan(plan)));
        assert_eq!(replan(roster), None);
    }

    fn of(count: usize) -> Roster {
        let mut roster = Roster::founded_by("0", 1000, [("0".into(), String::new())].into());
        for number in 1..count {
            roster.apply(RosterChange::Add { name: number.to_string(), address: String::new() });
            roster.apply(RosterChange::Admit {
                name: number.to_string(),
                disk: 1000 + number as u64,
            });
            settle(&mut roster);
        }
        roster
    }

    fn spread(roster: &Roster, count: fn(&Plan, &str) -> usize) -> usize {
        let counts =
            BTreeSet::from_iter(roster.members.keys().map(|name| count(&roster.plan, name)));
        counts.last().unwrap() - counts.first().unwrap()
    }

    #[test]
    fn replicas_and_leads_are_even_at_every_size() {
        for count in 1..=MEMBERS_MAX {
            let roster = of(count);
            for seats in &roster.plan.seats {
                let members = BTreeSet::from_iter(seats.iter().map(|seat| &seat.member));
                assert_eq!((seats.len(), members.len()), (count.min(3), count.min(3)));
            }
            assert!(spread(&roster, load) <= 1 && spread(&roster, leads) <= 1, "{count}");
        }
    }

    #[test]
    fn a_new_disk_gets_new_seats_and_the_others_stay() {
        let mut roster = of(5);
        let ids = |roster: &Roster, is_its| {
            let seats =
                roster.plan.seats.iter().flatten().filter(|it| (it.member == "2") == is_its);
            BTreeSet::from_iter(seats.map(|seat| seat.id))
        };
        let (its, others) = (ids(&roster, true), ids(&roster, false));
        roster.apply(RosterChange::Admit { name: "2".into(), disk: 7777 });
        settle(&mut roster);
        assert_eq!(ids(&roster, false), others);
        assert!(ids(&roster, true).is_disjoint(&its) && ids(&roster, true).len() == its.len());
    }
}
