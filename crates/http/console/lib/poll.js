// Repeats the looks that keep a page live.

const USUAL_INTERVAL_MS = 2000;
/** A look that is slow rests this many times as long as it took, to spare a busy broker. */
const REST_FACTOR = 4;
const REST_MS_MAX = 15_000;

/** @type {Set<() => void>} */
const polls = new Set();
let holds = 0;

/**
 * Runs `look` now and again, one round at a time, while the tab is visible.
 * @param {AbortSignal} signal Ends it.
 * @param {(signal: AbortSignal) => Promise<void>} look
 * @returns {() => void} Gives up the round that is under way, and starts another.
 */
export function poll(signal, look, intervalMs = USUAL_INTERVAL_MS) {
  let round = new AbortController();
  let timer = 0;

  async function restart() {
    round.abort();
    clearTimeout(timer);
    if (signal.aborted) polls.delete(restart);
    if (signal.aborted || document.hidden || holds > 0) return;
    const own = (round = new AbortController());
    const began = performance.now();
    try {
      await look(own.signal);
    } finally {
      const rest = Math.min(REST_FACTOR * (performance.now() - began), REST_MS_MAX);
      if (!own.signal.aborted) timer = setTimeout(restart, Math.max(intervalMs, rest));
    }
  }

  polls.add(restart);
  signal.addEventListener("abort", restart);
  restart();
  return restart;
}

export function refreshAll() {
  polls.forEach((restart) => restart());
}

/**
 * Holds every poll during a change that may take away what they look at.
 * @param {() => Promise<unknown>} change
 */
export async function withoutPolls(change) {
  holds += 1;
  refreshAll();
  try {
    await change();
  } finally {
    holds -= 1;
    refreshAll();
  }
}

/**
 * Gives a function that runs `action` a little later, once for all the calls until then.
 * @param {() => void} action
 * @param {number} delayMs
 * @param {AbortSignal} [signal]
 */
export function batched(action, delayMs, signal) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      if (!signal?.aborted) action();
    }, delayMs);
  };
}

document.addEventListener("visibilitychange", refreshAll);
