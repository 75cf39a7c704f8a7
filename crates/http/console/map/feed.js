// Fetches the pictures of a vhost, and keeps enough of them to tell rates.

import { exchangeSegment, get } from "../lib/api.js";

/** @import { Explanation, Picture } from "../lib/types.js" */
/** @typedef {{picture: Picture, rate: (...counter: string[]) => number}} Reading */

/** Rates are over this long, so that a device that reports every few seconds does not flicker. */
const WINDOW_MS = 10_000;
/** Proxies commonly refuse an address of more than 8 KiB. */
const PINS_LENGTH_MAX = 3000;
/** The most that the API takes. */
const PINS_MAX = 200;

export class MapFeed {
  /** @type {{time: number, counts: Map<string, number>}[]} The oldest is first. */
  #history = [];
  #vhost;

  /** @param {string} vhost */
  constructor(vhost) {
    this.#vhost = vhost;
  }

  /**
   * @param {{name?: string, limit: number, explanation?: Explanation}} wish
   * @param {AbortSignal} signal
   * @returns {Promise<Reading>}
   */
  async next({ name, limit, explanation }, signal) {
    /** @type {Picture} */
    const picture = await get(
      ["map", this.#vhost],
      { name, limit, ...pinsOf(explanation) },
      signal,
    );
    return { picture, rate: this.#record(picture) };
  }

  /**
   * @param {Picture} picture
   * @returns {Reading["rate"]}
   */
  #record(picture) {
    const latest = { time: picture.timestamp, counts: countsOf(picture) };
    const history = [...this.#history, latest];
    while (history.length > 2 && history[1].time <= latest.time - WINDOW_MS) history.shift();
    this.#history = history;
    return (...counter) => {
      const key = JSON.stringify(counter);
      const known = history.filter(({ counts }) => counts.has(key));
      const counts = known.map((it) => it.counts.get(key) ?? 0);
      // A group's count falls when a client leaves it.
      const gain = counts
        .slice(1)
        .reduce((sum, it, index) => sum + Math.max(0, it - counts[index]), 0);
      const spanMs = gain && latest.time - known[0].time;
      // Over a moment, one message would look like a flood.
      return (1000 * gain) / Math.max(spanMs, 1000);
    };
  }
}

/** @param {Picture} picture */
function countsOf({ publishers, exchanges, queues, consumers }) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  /** @type {(count: number, ...counter: string[]) => unknown} */
  const note = (count, ...counter) => counts.set(JSON.stringify(counter), count);
  for (const { id, exchanges } of publishers) {
    for (const { name, published } of exchanges) note(published, "publisher", id, name);
  }
  for (const { name, published } of exchanges) note(published, "exchange in", name);
  for (const { name, published, delivered } of queues) {
    note(published, "queue in", name);
    note(delivered, "queue out", name);
  }
  for (const { id, delivered } of consumers) note(delivered, "consumer", id);
  return counts;
}

/**
 * What an explanation speaks of, which must be in the picture however quiet it is.
 * @param {Explanation} [explanation]
 */
function pinsOf(explanation) {
  const { steps = [], near_misses = [] } = explanation ?? {};
  const queues = steps.flatMap((it) => (it.kind === "queue" ? it.queue : []));
  const missed = near_misses.flatMap((it) =>
    it.destination_type === "queue" ? it.destination : [],
  );
  const exchanges = steps.flatMap((it) =>
    it.kind === "exchange" ? exchangeSegment(it.exchange) : [],
  );
  return { queue: fitting([...new Set([...missed, ...queues])]), exchange: fitting(exchanges) };
}

/**
 * As many of the first names as an address has room for.
 * @param {string[]} names
 */
function fitting(names) {
  let length = 0;
  return names
    .slice(0, PINS_MAX)
    .filter((name) => (length += `&queue=${encodeURIComponent(name)}`.length) <= PINS_LENGTH_MAX);
}
