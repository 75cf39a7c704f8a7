//! How much memory and how many descriptors this process can count on.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The rest is for connections, definitions and the kernel's cache of the log.
const BUDGET_PERCENT: u64 = 40;
const SPARE_DESCRIPTORS_MAX: u64 = 64;

/// What messages may take: a share of the machine's memory, or of a lower limit on this process.
pub(crate) fn memory_budget() -> Option<u64> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let refresh = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, refresh);
    // Inside a container, the process's own cgroup may be visible only as the root.
    let cgroups = [system.process(id).and_then(|it| it.cgroup_limits()), system.cgroup_limits()];
    let limits = cgroups.into_iter().flatten().map(|it| it.total_memory);
    let own = [Resource::Data, Resource::As].map(|resource| getrlimit(resource).current);
    let limits = limits.chain(own.into_iter().flatten());
    let least = limits.chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()?;
    Some(least / 100 * BUDGET_PERCENT)
}

pub(crate) fn resident_bytes() -> Option<u64> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let refresh = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, refresh);
    Some(system.process(id)?.memory())
}

/// Each connection takes a descriptor, and the usual soft limit is only 1,024.
pub(crate) fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // If it stays low, `room_for_connections` follows it.
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

/// Some descriptors are left for storage, for operators, and for telling clients that there is no
/// room.
pub(crate) fn room_for_connections() -> u32 {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit - SPARE_DESCRIPTORS_MAX.min(limit / 8)).try_into().unwrap_or(u32::MAX)
}
