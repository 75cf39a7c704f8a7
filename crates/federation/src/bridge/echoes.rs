//! Knowing a bridge's own messages again, for a broker that cannot be asked to keep them.

use std::mem;

use foldhash::HashMap;
use warren_core::UnixMillis;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// An echo is awaited for one to two generations. One that never comes is then forgotten.
const GENERATION_MS: u64 = 30_000;
const GENERATION_DIGESTS_MAX: usize = 500_000;

#[derive(Default)]
pub(super) struct Echoes {
    /// How many are awaited of each digest: the older generation, and the newer.
    generations: [HashMap<u64, u32>; 2],
    newer_since: UnixMillis,
}

impl Echoes {
    pub(super) fn expect(&mut self, topic: &str, body: &[u8], now: UnixMillis) {
        self.age(now);
        *self.generations[1].entry(digest(topic, body)).or_default() += 1;
    }

    /// Whether this is one, which is then no longer awaited.
    pub(super) fn take(&mut self, topic: &str, body: &[u8], now: UnixMillis) -> bool {
        self.age(now);
        let digest = digest(topic, body);
        self.generations.iter_mut().any(|awaited| {
            let count = awaited.remove(&digest);
            awaited.extend(count.filter(|&it| it > 1).map(|it| (digest, it - 1)));
            count.is_some()
        })
    }

    fn age(&mut self, now: UnixMillis) {
        let age_ms = now.0.saturating_sub(self.newer_since.0);
        if age_ms >= GENERATION_MS || self.generations[1].len() >= GENERATION_DIGESTS_MAX {
            let newer = mem::take(&mut self.generations[1]);
            self.generations[0] =
                if age_ms < 2 * GENERATION_MS { newer } else { HashMap::default() };
            self.newer_since = now;
        }
    }
}

fn digest(topic: &str, body: &[u8]) -> u64 {
    xxh3_64_with_seed(body, xxh3_64(topic.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_echo_is_taken_once_and_not_for_ever() {
        let (mut echoes, at) = (Echoes::default(), |seconds: u64| UnixMillis(seconds * 1000));
        ["a", "a", "b"].into_iter().for_each(|topic| echoes.expect(topic, b"1", at(100)));
        assert!(!echoes.take("a", b"2", at(100)));
        assert_eq!([(); 3].map(|()| echoes.take("a", b"1", at(140))), [true, true, false]);
        assert!(!echoes.take("b", b"1", at(170)));
    }
}
