// One message: as a line in a table, and whole in a drawer.

import { h } from "../lib/dom.js";
import { dateAndTime, exchangeLabel } from "../lib/format.js";
import { openDialog } from "./dialog.js";
import { badge, code, facts, foreign, muted, pairs, protocolBadge } from "./parts.js";
import { payloadView, preview } from "./payload.js";
import { table } from "./table.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Message, Sender } from "../lib/types.js" */
/** @typedef {{queue: string, reason: string, count: number}} Death */

/** How much of each payload the console asks for. */
export const PAYLOAD_BYTES_MAX = 16 * 1024;

/**
 * The latest first. A publisher can put anything under this header, so its shape is checked.
 * @param {Message} message
 * @returns {Death[]}
 */
export function deathsOf({ properties }) {
  const deaths = properties.headers?.["x-death"];
  if (!Array.isArray(deaths)) return [];
  return deaths.filter(
    (it) =>
      typeof it?.queue === "string" && typeof it.reason === "string" && Number.isInteger(it.count),
  );
}

/** @param {Sender} sender */
export function senderLabel({ protocol, user, client_id }) {
  return [protocolBadge(protocol), " ", foreign(client_id ?? user)];
}

/**
 * The start of the payload, which opens the whole message.
 * @param {Message} message
 * @param {Sender | null} [sender]
 */
export function messageButton(message, sender) {
  const onclick = () => openDialog("Message", messageView(message, sender), "drawer");
  return h("button.preview", { type: "button", onclick }, h("bdi", preview(message)));
}

/** @type {(title: string, content: Child) => Child} */
const part = (title, content) => content && [h("h3", title), content];

/**
 * @param {Message} message
 * @param {Sender | null} [sender]
 */
function messageView(message, sender) {
  const { headers = {}, ...properties } = message.properties;
  const deaths = deathsOf(message);
  /** @type {import("./table.js").Columns<Death>} */
  const history = [
    { title: "Died in", cell: (it) => foreign(it.queue) },
    { title: "Reason", cell: (it) => badge(foreign(it.reason), "bad") },
    { title: "Times", numeric: true, cell: (it) => it.count },
  ];
  return [
    facts([
      ["Exchange", foreign(exchangeLabel(message.exchange))],
      ["Routing key", code(message.routing_key)],
      ["MQTT topic", message.topic !== message.routing_key && code(message.topic)],
      ["Arrived", dateAndTime(message.arrived_at)],
      ["Sender", sender && [senderLabel(sender), muted(` from ${sender.peer}`)]],
      ["Redelivered", message.redelivered && "yes"],
    ]),
    payloadView(message),
    part("Dead-lettered", deaths.length > 0 && table(history, deaths, (_, index) => index)),
    part("Properties", pairs(properties)),
    part("Headers", pairs(headers)),
  ];
}
