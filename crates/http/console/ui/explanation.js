// Asks where a message would go, and shows the answer in words.

import { exchangeSegment, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { destinationLink, queueLink } from "./links.js";
import { code, foreign, muted, notice } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Address, Explanation, Step, Table } from "../lib/types.js" */
/**
 * @typedef {{
 *   exchange: string, address: Address, headers: Table, user?: string, client_id?: string,
 * }} Question
 */

const NAMED_QUEUES_MAX = 8;
const STEPS_MAX = 100;
const DEAD_ENDS = [
  "unmatched",
  "duplicate",
  "reserved",
  "internal",
  "missing",
  "forbidden",
  "full",
];

/**
 * @param {string} vhost
 * @param {Question} question
 * @param {AbortSignal} signal
 * @returns {Promise<Explanation>}
 */
export function explain(vhost, { exchange, address, headers, user, client_id }, signal) {
  const sender = user && { user, client_id: client_id || undefined };
  const body = { ...address, properties: { headers }, ...sender };
  return post(["exchanges", vhost, exchangeSegment(exchange), "explain"], body, signal);
}

/**
 * The question as the map's address holds it.
 * @param {Question} question
 */
export function questionQuery({ exchange, address, headers, user, client_id }) {
  return {
    exchange: exchangeSegment(exchange),
    routing_key: null,
    topic: null,
    ...address,
    headers: Object.keys(headers).length > 0 ? JSON.stringify(headers) : null,
    user: user || null,
    client_id: client_id || null,
  };
}

/** @param {Step} step */
export const isDeadEnd = (step) => DEAD_ENDS.includes(step.outcome ?? "");

/**
 * Some of `total` queues, with commas between them.
 * @type {(vhost: string, names: string[], total: number) => Child}
 */
export function queueLinks(vhost, names, total) {
  const links = names.map((name, index) => [index > 0 && ", ", queueLink(vhost, name)]);
  return [links, total > names.length && ` and ${count(total - names.length)} more`];
}

/**
 * @param {string} vhost
 * @param {Explanation} explanation
 */
export function verdict(vhost, { queues, user }) {
  const named = queueLinks(vhost, queues.slice(0, NAMED_QUEUES_MAX), queues.length);
  return [
    queues.length > 0
      ? notice("good", h("strong", `It would reach ${plural(queues.length, "queue")}: `), named)
      : notice("warn", h("strong", "It would reach no queue.")),
    user?.may_publish === true && notice("good", foreign(user.name), " may publish there."),
    user?.may_publish === false &&
      notice(
        "bad",
        h("strong", foreign(user.name), " may not publish there. "),
        foreign(user.reason ?? ""),
      ),
  ];
}

/**
 * @param {string} vhost
 * @param {Explanation} explanation
 */
export function reasoning(vhost, { steps, near_misses }) {
  const path = steps
    .slice(0, STEPS_MAX)
    .map((step) => h("li", { class: isDeadEnd(step) ? "bad" : "good" }, foreign(step.text)));
  if (steps.length > STEPS_MAX)
    path.push(h("li", muted(`And ${count(steps.length - STEPS_MAX)} more.`)));
  const misses = near_misses.map((miss) => {
    const key = miss.topic ?? miss.routing_key;
    const binding = h(
      "div",
      destinationLink(vhost, miss),
      key && [muted(" is bound with "), code(key)],
    );
    return h("li.warn", binding, foreign(miss.reason));
  });
  /** @type {(title: string, items: Child) => Child} */
  const column = (title, items) =>
    h("section", h("h3", title), h("ol.steps", { "aria-label": title, tabindex: 0 }, items));
  return h(
    "div.reasoning",
    column("Path", path),
    misses.length > 0 && column("Near misses", misses),
  );
}
