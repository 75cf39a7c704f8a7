//! Where the broker is, and how to get a fresh one.

use crate::process::Process;
use crate::wire::fail;
use crate::{amqp, mqtt, stomp};
use std::fs::{self, File};
use std::io::Result;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

/// Generous, because a launcher may install its broker on first use.
const START_LIMIT: Duration = Duration::from_secs(900);

/// The value is the offset from the base port.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Amqp = 0,
    Mqtt = 1,
    Stomp = 2,
}

const PROTOCOLS: [Protocol; 3] = [Protocol::Amqp, Protocol::Mqtt, Protocol::Stomp];

pub struct Bench {
    pub launcher: PathBuf,
    pub base: u16,
    pub duration: Duration,
    /// A directory of this run's own.
    pub scratch: PathBuf,
    pub offered: Vec<Protocol>,
}

impl Bench {
    pub fn port(&self, protocol: Protocol) -> u16 {
        self.base + protocol as u16
    }

    fn logs_in(&self, protocol: Protocol) -> bool {
        let port = self.port(protocol);
        match protocol {
            Protocol::Amqp => amqp::Client::connect(port).is_ok(),
            Protocol::Mqtt => mqtt::connect(port, ["probe".into()]).is_ok(),
            Protocol::Stomp => stomp::connect(port).is_ok(),
        }
    }

    /// Fails if one of the ports is taken, so that the load never goes to somebody else's server.
    fn check_ports(&self) -> Result<()> {
        for port in PROTOCOLS.map(|protocol| self.port(protocol)) {
            if let Err(error) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
                return fail(format!("port {port}: {error}"));
            }
        }
        Ok(())
    }

    /// Starts the broker on whatever its data directory holds, and waits until `ready`.
    fn launch(&self, mut ready: impl FnMut() -> bool) -> Result<Process> {
        self.check_ports()?;
        let (data, log_path) = (self.scratch.join("data"), self.scratch.join("launcher.log"));
        fs::create_dir_all(&data)?;
        let log = File::create(&log_path)?;
        let mut command = Command::new(&self.launcher);
        command.arg(self.base.to_string()).arg(data).stdout(log.try_clone()?).stderr(log);
        let broker = Process::spawn(&mut command)?;
        while !ready() {
            let waited = broker.started.elapsed();
            if broker.has_exited() || waited > START_LIMIT {
                eprintln!("{}", String::from_utf8_lossy(&fs::read(log_path)?));
                return fail("the broker did not start");
            }
            sleep((waited / 100).max(Duration::from_micros(500)));
        }
        Ok(broker)
    }

    /// Starts the broker on its existing data, and waits for a login with each of its protocols.
    pub fn restart(&self) -> Result<Process> {
        self.launch(|| self.offered.iter().all(|&protocol| self.logs_in(protocol)))
    }

    /// How many files the broker keeps, and their bytes.
    pub fn data_size(&self) -> Result<(u64, u64)> {
        let (mut folders, mut files, mut bytes) = (vec![self.scratch.join("data")], 0, 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                match entry.metadata()? {
                    found if found.is_dir() => folders.push(entry.path()),
                    found => (files, bytes) = (files + 1, bytes + found.len()),
                }
            }
        }
        Ok((files, bytes))
    }

    pub fn wipe(&self) -> Result<()> {
        fs::remove_dir_all(self.scratch.join("data"))
    }

    /// A broker with no data that has finished booting.
    pub fn fresh(&self) -> Result<Process> {
        self.wipe()?;
        let broker = self.restart()?;
        broker.settle();
        Ok(broker)
    }

    /// Starts the broker once to see which protocols it has.
    pub fn discover(&mut self) -> Result<()> {
        let broker = self.launch(|| PROTOCOLS.iter().any(|&protocol| self.logs_in(protocol)))?;
        sleep(
            (broker.started.elapsed() / 4).clamp(Duration::from_secs(1), Duration::from_secs(10)),
        );
        broker.settle();
        self.offered = PROTOCOLS.into_iter().filter(|&protocol| self.logs_in(protocol)).collect();
        if self.offered.is_empty() { fail("the broker stopped accepting logins") } else { Ok(()) }
    }
}
