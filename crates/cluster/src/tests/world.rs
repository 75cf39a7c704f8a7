//! Nodes on turmoil's network and on simulated disks, and what can happen to them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::ready;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_local;
use turmoil::Sim;
use turmoil::net::{TcpListener, TcpStream};
use warren_core::{Change, Limits, Operator, Permission, RuleChange, UnixMillis, User};
use warren_store::SimulatedVolume;

use super::clients;
use super::ledger::Ledger;
use crate::{Cluster, Health, Network, Opening, Pending, Settings};

pub(super) const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const PORT: u16 = 7001;
const TICK: Duration = Duration::from_millis(5);

/// Nodes read it on other threads too, so a process has one world at a time.
static NOW: AtomicU64 = AtomicU64::new(1 << 40);

pub(super) fn clock() -> UnixMillis {
    UnixMillis(NOW.load(Relaxed))
}

struct Wires(TcpListener);

impl Network for Wires {
    fn accept(&self) -> Pending<'_, io::Result<Opening<'static>>> {
        Box::pin(async {
            let (stream, _): (TcpStream, _) = self.0.accept().await?;
            let opening: Opening<'static> = Box::pin(ready(Ok(Box::new(stream) as _)));
            io::Result::Ok(opening)
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> Opening<'a> {
        Box::pin(async move { Ok(Box::new(TcpStream::connect(address).await?) as _) })
    }
}

type Job = Box<dyn FnOnce(Cluster) -> std::pin::Pin<Box<dyn Future<Output = ()>>>>;

#[derive(Default)]
struct Host {
    volume: SimulatedVolume,
    /// `None` while it is switched off.
    peers: Option<Vec<&'static str>>,
    running: Option<(Cluster, mpsc::UnboundedSender<Job>)>,
}

pub(super) struct World {
    pub(super) sim: Sim<'static>,
    pub(super) members: Vec<&'static str>,
    pub(super) ledger: Rc<RefCell<Ledger>>,
    hosts: BTreeMap<&'static str, Rc<RefCell<Host>>>,
}

pub(super) fn address(name: &str) -> String {
    format!("{name}:{PORT}")
}

async fn serve(
    name: &'static str,
    host: Rc<RefCell<Host>>,
    ledger: Rc<RefCell<Ledger>>,
) -> turmoil::Result {
    let Some(peers) = host.borrow().peers.clone() else { return Ok(()) };
    let peers =
        peers.into_iter().filter(|&it| it != name).map(|it| (it.into(), address(it))).collect();
    let settings = Settings {
        name: name.into(),
        address: address(name),
        peers,
        secret: b"secret".into(),
        clock,
    };
    let folder = super::folder_on(host.borrow().volume.clone());
    let wires = TcpListener::bind(("0.0.0.0", PORT)).await?;
    let cluster =
        Cluster::start(settings, folder, Limits::default(), Box::new(Wires(wires))).await?;
    let (jobs, mut waiting) = mpsc::unbounded_channel::<Job>();
    host.borrow_mut().running = Some((cluster.clone(), jobs));
    let node = cluster.clone();
    spawn_local(async move {
        let operator = Operator::system(Arc::clone(node.broker()));
        let permit = RuleChange::Permit { user: "guest".into(), permission: Permission::full() };
        for change in [Change::PutUser(User::guest()), permit.in_vhost("/")] {
            while async { (node.until_joined().await, operator.change(change.clone()).await).1 }
                .await
                .is_err()
            {}
        }
        node.open();
        clients::run(Arc::clone(node.broker()), ledger).await;
    });
    loop {
        tokio::select! {
            reason = cluster.failed() => return Err(format!("{name} has failed: {reason}").into()),
            Some(job) = waiting.recv() => drop(spawn_local(job(cluster.clone()))),
        }
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut sim = turmoil::Builder::new()
            .rng_seed(seed)
            .tick_duration(TICK)
            .simulation_duration(Duration::MAX)
            .max_message_latency(Duration::from_millis(20))
            .tcp_capacity(4096)
            .build();
        let (ledger, mut hosts) = (Rc::default(), BTreeMap::new());
        for name in NAMES {
            let (host, ledger) = (Rc::clone(hosts.entry(name).or_default()), Rc::clone(&ledger));
            sim.host(name, move || serve(name, Rc::clone(&host), Rc::clone(&ledger)));
        }
        Self { sim, members: NAMES[..3].into(), ledger, hosts }
    }

    pub(super) fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            NOW.fetch_add(TICK.as_millis() as u64, Relaxed);
            self.sim.step().unwrap();
        }
    }

    /// Returns how long that took.
    pub(super) fn pass_until(&mut self, what: &str, has_come: impl Fn(&Self) -> bool) -> Duration {
        let start = self.sim.elapsed();
        while !has_come(self) {
            let waited = self.sim.elapsed() - start;
            assert!(
                waited < Duration::from_secs(90),
                "waited in vain for {what}: {:?}",
                self.statuses()
            );
            self.pass(10 * TICK);
        }
        self.sim.elapsed() - start
    }

    pub(super) fn start(&mut self, name: &'static str) {
        self.hosts[name].borrow_mut().peers = Some(self.members.clone());
        self.sim.bounce(name);
    }

    /// What it has not synced is lost, kept or torn, as the seed has it.
    pub(super) fn cut_power(&mut self, name: &str, seed: u64) {
        let mut host = self.hosts[name].borrow_mut();
        *host = Host { volume: host.volume.after_power_cut(seed), ..Host::default() };
        drop(host);
        self.sim.crash(name);
    }

    /// Of a node that is switched off.
    pub(super) fn empty_disk(&mut self, name: &str) {
        self.hosts[name].take();
    }

    pub(super) fn run_on<F: Future<Output = ()> + 'static>(
        &self,
        name: &str,
        job: impl FnOnce(Cluster) -> F + 'static,
    ) {
        let host = self.hosts[name].borrow();
        assert!(host.running.as_ref().unwrap().1.send(Box::new(|it| Box::pin(job(it)))).is_ok());
    }

    fn statuses(&self) -> Vec<Option<crate::Status>> {
        let status = |name: &&str| Some(self.hosts[name].borrow().running.as_ref()?.0.status());
        self.members.iter().map(status).collect()
    }

    /// Whether the members are all that the cluster has, and have all their replicas.
    pub(super) fn is_settled(&self) -> bool {
        self.statuses().iter().all(|status| {
            status.as_ref().is_some_and(|it| {
                it.members.len() == self.members.len()
                    && it.members.iter().all(|member| member.health == Health::Serving)
                    && it
                        .groups
                        .iter()
                        .all(|it| it.is_settled && it.current.len() == it.planned.len())
                    && it.groups[0].planned.len() == self.members.len()
            })
        })
    }
}
