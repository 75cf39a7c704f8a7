//! Clients on real threads that sleep until they are woken. A lost wake-up or a deadlock hangs.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};

use warren_core::*;

use crate::support::*;

const PUBLISHERS: usize = 3;
const MESSAGES_EACH: usize = 3000;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[test]
fn workers_that_come_and_go_ack_every_message_exactly_once() {
    let broker = broker();
    let mut admin = Tester::new(&broker);
    admin.fill("q", &[]);
    let (acked, count) = (Mutex::new(vec![]), AtomicUsize::new(0));
    // Large enough for outboxes to fill.
    let padding = " ".repeat(4000);

    let publish = |number: usize| {
        let mut publisher = Tester::new(&broker);
        for index in 0..MESSAGES_EACH {
            let body = format!("{}{padding}", number * MESSAGES_EACH + index);
            publisher.ok(Command::Publish(to_queue("q", &body)));
        }
    };
    let work = |prefetch: u32| {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        'reconnect: loop {
            let mut worker = Tester::new(&broker);
            worker.submit(LANE, Command::SharePrefetch(150));
            worker.submit(LANE, consumer("q", AckMode::Always, prefetch));
            loop {
                worker.run(&waker);
                if !worker.seen.cancelled.is_empty()
                    || worker.seen.answers.iter().any(Result::is_err)
                {
                    return;
                }
                let deliveries = std::mem::take(&mut worker.seen.deliveries);
                if deliveries.is_empty() {
                    thread::park();
                }
                for got in deliveries {
                    if got.tag == 300 {
                        worker.run(&waker);
                        continue 'reconnect;
                    }
                    let outcome = if got.tag % 7 == 0 { Outcome::Requeue } else { Outcome::Accept };
                    worker.submit(LANE, Command::Settle(Settle::one(got.tag, outcome)));
                    if outcome == Outcome::Accept {
                        acked.lock().unwrap().push(got.body.trim().parse::<usize>().unwrap());
                        if count.fetch_add(1, SeqCst) + 1 == PUBLISHERS * MESSAGES_EACH {
                            let name = "q".into();
                            worker.submit(
                                LANE,
                                Command::DeleteQueue { name, if_unused: false, if_empty: false },
                            );
                        }
                    }
                }
            }
        }
    };
    thread::scope(|scope| {
        (0..PUBLISHERS).for_each(|number| _ = scope.spawn(move || publish(number)));
        [1, 10, 0].into_iter().for_each(|prefetch| _ = scope.spawn(move || work(prefetch)));
    });

    let mut acked = acked.into_inner().unwrap();
    acked.sort();
    assert!(acked.into_iter().eq(0..PUBLISHERS * MESSAGES_EACH));
}
