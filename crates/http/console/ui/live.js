// Parts of a page that keep themselves up to date, and how failures are shown.

import { Problem, Unreachable } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { foreign, notice } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {unknown} error */
export function failure(error) {
  if (error instanceof Problem) return notice("bad", foreign(error.message));
  reportError(error);
  return notice("bad", `The console has a fault: ${error}`);
}

/**
 * Polls `load` and hands what it gives to `use`. The element shows why that fails, while it does.
 * @template Data
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<Data>} load
 * @param {(data: Data) => void} use
 * @param {number} [intervalMs]
 */
export function watch(signal, load, use, intervalMs) {
  const element = h("div.slot");
  /** @param {AbortSignal} round */
  async function look(round) {
    try {
      const data = await load(round);
      round.throwIfAborted();
      use(data);
      patch(element);
    } catch (error) {
      // The shell has one notice for a broker that is gone.
      if (!round.aborted && !(error instanceof Unreachable)) patch(element, failure(error));
    }
  }
  return { element, refresh: poll(signal, look, intervalMs) };
}

/**
 * Shows what `draw` makes of the latest data.
 * @template Data
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<Data>} load
 * @param {(data: Data) => Child} draw
 */
export function live(signal, load, draw) {
  const content = h("div.slot");
  return [watch(signal, load, (data) => patch(content, draw(data))).element, content];
}
