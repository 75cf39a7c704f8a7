// A queue's messages, and the way back for its dead letters.

import { get, post } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { ask } from "../ui/dialog.js";
import { numberField } from "../ui/fields.js";
import { watch } from "../ui/live.js";
import { PAYLOAD_COLUMNS, messageList } from "../ui/message-list.js";
import { deathsOf } from "../ui/message.js";
import { badge, button, code, empty, flags, foreign, muted, notice, when } from "../ui/parts.js";

/** @import { Message, Queue, Redriven } from "../lib/types.js" */

const PROGRESS_INTERVAL_MS = 500;

/**
 * @param {AbortSignal} signal
 * @param {Queue} queue
 */
export function browser(signal, queue) {
  const report = h("div.slot");
  /** @type {import("../ui/table.js").Columns<Message & {position: number}>} */
  const columns = [
    { title: "No.", numeric: true, cell: (it) => muted(count(it.position)) },
    { title: "Routing key", cell: (it) => code(it.routing_key) },
    ...PAYLOAD_COLUMNS,
    { title: "History", minor: true, cell: history },
    { title: "Arrived", numeric: true, minor: true, cell: (it) => when(it.arrived_at) },
  ];
  const redriver = button("Redrive", () =>
    redrive(queue, (result) => patch(report, outcome(result))),
  );
  const list = messageList(signal, {
    path: ["queues", queue.vhost, queue.name, "messages"],
    columns,
    key: (it) => it.position,
    tools: [
      muted("Looking changes no order, flag or delivery count."),
      queue.type !== "stream" && redriver,
    ],
    whenEmpty: () =>
      empty("No message is waiting", "Publish one, or bind this queue to an exchange."),
  });
  return [report, list];
}

/** @param {Message} message */
function history(message) {
  const [death] = deathsOf(message);
  return [
    death && badge(foreign(`${death.reason} in ${death.queue}`), "bad"),
    flags({ redelivered: message.redelivered }),
  ];
}

/**
 * @param {Queue} queue
 * @param {(result: Redriven) => void} report
 */
function redrive({ vhost, name }, report) {
  const path = ["queues", vhost, name];
  const progress = h("div.slot");
  ask({
    title: ["Redrive ", foreign(name)],
    about: [
      h("p", "Dead letters go back to the queues in which they died. Cancelling loses none."),
      progress,
    ],
    fields: { most: numberField("How many", { min: 1, placeholder: "All" }) },
    verb: "Redrive",
    async action({ most }, signal) {
      const work = new AbortController();
      showProgress(progress, path, most, work.signal);
      try {
        report(await post([...path, "redrive"], { count: most }, signal));
      } finally {
        work.abort();
        patch(progress);
      }
    },
  });
}

/**
 * The call says nothing until it ends, so the queue's length tells how far it is.
 * @param {HTMLElement} element
 * @param {string[]} path
 * @param {number | undefined} most
 * @param {AbortSignal} signal
 */
function showProgress(element, path, most, signal) {
  let longest = 0;
  /** @param {Queue} queue */
  function draw({ messages_ready }) {
    longest = Math.max(longest, messages_ready);
    const bar = h("progress", {
      value: longest - messages_ready,
      max: Math.min(most ?? longest, longest),
    });
    patch(element, h("label", `${count(messages_ready)} left in the queue`, bar));
  }
  watch(
    signal,
    (round) => get(path, { columns: "messages_ready" }, round),
    draw,
    PROGRESS_INTERVAL_MS,
  );
}

/** @param {Redriven} result */
function outcome({ redriven, remaining, skipped }) {
  return notice(
    skipped.length > 0 ? "warn" : "good",
    h("strong", `Redrove ${plural(redriven, "message")}. `),
    `${count(remaining)} left.`,
    skipped.map((it) => h("div", `${count(it.count)} skipped: `, foreign(it.reason))),
  );
}
