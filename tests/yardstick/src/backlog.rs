//! What stored messages cost in memory, disk and time to restart.

use crate::amqp;
use crate::bench::Bench;
use crate::bench::Protocol::Amqp;
use crate::flow::{Flow, Link, Shape, body};
use crate::process::Process;
use crate::report::{MIB, Report};
use crate::wire::{Template, fail};
use crate::workloads::{DURABLE, PREFETCH, QUEUE, STAGE_LIMIT, amqp_publisher};
use std::io::Result;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub fn one_queue(bench: &Bench, shape: Shape, messages: u32) -> Result<Report> {
    let mut report = Report::default();
    let broker = bench.fresh()?;
    amqp::Client::connect(bench.port(Amqp))?.declare(QUEUE, "classic")?;
    let template = amqp::publish("", QUEUE, true, &body(shape.size));
    let sent = fill(bench, &broker, shape, vec![template], messages, &mut report)?;
    let (broker, mut client) = restart(bench, broker, QUEUE, sent, &mut report)?;

    let cpu = broker.cpu();
    client.consume(QUEUE, PREFETCH)?;
    let mut drain = Flow::resume(shape, vec![sent], vec![], vec![Link::Amqp(client)])?;
    let seconds = drain.run(STAGE_LIMIT, 0)?.as_secs_f64();
    let drained = drain.delivered as f64;
    report.add("drain_per_s", drained / seconds);
    report.add("drain_cpu_us_per_msg", (broker.cpu() - cpu).as_secs_f64() * 1e6 / drained);
    report.add("drain_peak_rss_mib", broker.memory().peak / MIB);
    report.add_faults(drain.faults());
    Ok(report)
}

pub fn many_queues(bench: &Bench) -> Result<Report> {
    const QUEUES: u32 = 100_000;
    let mut report = Report::default();
    let (broker, declaring) = (bench.fresh()?, Instant::now());
    let (queues, body) = (declare(bench, QUEUES)?, body(DURABLE.size));
    report.add("declares_per_s", f64::from(QUEUES) / declaring.elapsed().as_secs_f64());
    let templates = queues.iter().map(|queue| amqp::publish("", queue, true, &body)).collect();
    fill(bench, &broker, DURABLE, templates, QUEUES, &mut report)?;
    report.add("files", bench.data_size()?.0 as f64);
    let (_broker, mut client) = restart(bench, broker, &queues[queues.len() - 1], 1, &mut report)?;
    check_depths(&mut client, &queues, 1)?;
    Ok(report)
}

pub fn fanout(bench: &Bench) -> Result<Report> {
    const MESSAGES: u32 = 1_000;
    let mut report = Report::default();
    let broker = bench.fresh()?;
    let (queues, mut client) = (declare(bench, 1_000)?, amqp::Client::connect(bench.port(Amqp))?);
    queues.iter().try_for_each(|queue| client.bind(queue, "amq.fanout", "", true))?;
    let before = bench.data_size()?.1 as f64;
    let template = amqp::publish("amq.fanout", "", true, &body(DURABLE.size));
    fill(bench, &broker, DURABLE, vec![template], MESSAGES, &mut report)?;
    report.add("disk_bytes_per_msg", (bench.data_size()?.1 as f64 - before) / f64::from(MESSAGES));
    check_depths(&mut client, &queues, MESSAGES)?;
    Ok(report)
}

fn declare(bench: &Bench, count: u32) -> Result<Vec<String>> {
    let mut client = amqp::Client::connect(bench.port(Amqp))?;
    let queues: Vec<_> = (0..count).map(|index| format!("{QUEUE}.{index}")).collect();
    queues.iter().try_for_each(|queue| client.declare(queue, "classic").map(drop))?;
    Ok(queues)
}

fn check_depths(client: &mut amqp::Client, queues: &[String], depth: u32) -> Result<()> {
    queues.iter().try_for_each(|queue| match client.declare(queue, "classic")? {
        found if found == depth => Ok(()),
        found => fail(format!("{queue} holds {found} messages, not {depth}")),
    })
}

/// Returns how many messages were confirmed.
fn fill(
    bench: &Bench,
    broker: &Process,
    shape: Shape,
    templates: Vec<Template>,
    messages: u32,
    report: &mut Report,
) -> Result<u32> {
    let mut fill = Flow::new(shape, vec![amqp_publisher(bench, shape, templates)?], vec![])?;
    broker.forget_peak();
    let cpu = broker.cpu();
    let seconds = fill.run(STAGE_LIMIT, messages)?.as_secs_f64();
    if fill.faults().unconfirmed > 0 {
        return fail("the broker stopped confirming");
    }
    let queued = f64::from(fill.sent[0]);
    report.add("messages", queued);
    report.add("fill_per_s", queued / seconds);
    report.add("fill_cpu_us_per_msg", (broker.cpu() - cpu).as_secs_f64() * 1e6 / queued);
    broker.settle();
    let memory = broker.memory();
    report.add("rss_mib", memory.rss / MIB);
    report.add("anonymous_mib", memory.anonymous / MIB);
    report.add("peak_rss_mib", memory.peak / MIB);
    Ok(fill.sent[0])
}

/// Times a stop, and a start until `queue` shows `depth` messages.
fn restart(
    bench: &Bench,
    broker: Process,
    queue: &str,
    depth: u32,
    report: &mut Report,
) -> Result<(Process, amqp::Client)> {
    let stopping = Instant::now();
    drop(broker);
    report.add("stop_ms", stopping.elapsed().as_secs_f64() * 1e3);
    let broker = bench.restart()?;
    let mut client = amqp::Client::connect(bench.port(Amqp))?;
    while client.declare(queue, "classic")? < depth {
        if broker.started.elapsed() > STAGE_LIMIT {
            return fail("the backlog did not all come back after a restart");
        }
        sleep(Duration::from_millis(10));
    }
    report.add("restart_ms", broker.started.elapsed().as_secs_f64() * 1e3);
    broker.settle();
    report.add("restarted_rss_mib", broker.memory().rss / MIB);
    Ok((broker, client))
}
