// Reads the endless answer of a tap.

import { Problem, exchangeSegment, overNetwork, request } from "./api.js";
import { parseJson } from "./json.js";

/** @import { Query } from "./api.js" */
/** @import { TapEvent } from "./types.js" */

/**
 * Hands over each event until `signal` ends the tap. It only ever ends by throwing.
 * @param {{vhost: string, exchange: string, query: Query}} place
 * @param {AbortSignal} signal
 * @param {(event: TapEvent) => void} handle
 * @returns {Promise<never>}
 */
export async function readTap({ vhost, exchange, query }, signal, handle) {
  const path = ["exchanges", vhost, exchangeSegment(exchange), "tap"];
  const { body } = await request("GET", path, { query, signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    const { done, value } = await overNetwork(reader.read());
    if (done) break;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      /** @type {TapEvent} */
      const event = parseJson(line);
      if (event.event === "end") throw new Problem(`The tap has ended: ${event.reason}`);
      handle(event);
    }
  }
  throw new Problem("The tap has ended.");
}
