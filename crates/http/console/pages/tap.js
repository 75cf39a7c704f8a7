import { amend, here } from "../lib/address.js";
import { h, patch } from "../lib/dom.js";
import { count, plural, timeOfDay } from "../lib/format.js";
import { batched } from "../lib/poll.js";
import { readTap } from "../lib/tap.js";
import { queueLinks } from "../ui/explanation.js";
import { addressField, nameField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { failure } from "../ui/live.js";
import { PAYLOAD_BYTES_MAX, messageButton, senderLabel } from "../ui/message.js";
import { badge, button, code, empty, heading, muted } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { TapEvent, Tapped } from "../lib/types.js" */

const MESSAGES_MAX = 100;
const DRAW_INTERVAL_MS = 250;
const NAMED_QUEUES_MAX = 2;

/** @type {import("../router.js").Page} */
export function tapPage({ signal, vhost }) {
  const output = h(
    "div.slot",
    h(
      "section.panel",
      empty(
        "Nothing is tapped",
        "Choose an exchange and start. Without an address, you see all that is published to it.",
      ),
    ),
  );
  let tapping = new AbortController();

  function start() {
    const { exchange = "", routing_key, topic } = here().query;
    tapping.abort();
    tapping = new AbortController();
    const query = {
      routing_key: routing_key || null,
      topic: topic || null,
      truncate: PAYLOAD_BYTES_MAX,
    };
    const place = { vhost, exchange, query };
    output.replaceChildren(...viewer(place, AbortSignal.any([signal, tapping.signal])));
  }

  const { query } = here();
  const controls = form({
    fields: {
      exchange: nameField("Exchange", () => ["exchanges", vhost], {
        value: query.exchange ?? "amq.topic",
      }),
      address: addressField(query, { routing_key: "plant.*.temp", topic: "plant/+/temp" }),
    },
    verb: "Start",
    look: "inline",
    action({ exchange, address }) {
      amend({ exchange, routing_key: null, topic: null, ...address });
      start();
    },
  });
  if (query.exchange) start();
  const about = "Watch messages go by. A tap takes none away, and never slows a publisher.";
  return [heading("Tap", about), h("section.card", controls), output];
}

/**
 * @param {Parameters<typeof readTap>[0]} place
 * @param {AbortSignal} signal
 */
function viewer(place, signal) {
  /** @type {(Tapped & {number: number})[]} The latest is first. */
  const messages = [];
  const [problem, toolbar, content] = [h("div.slot"), h("div.toolbar"), h("div.slot")];
  const drawSoon = batched(draw, DRAW_INTERVAL_MS, signal);
  const columns = columnsFor(place.vhost);
  let [seen, skipped, state, isPaused] = [0, 0, "opening", false];

  /** @param {TapEvent} event */
  function handle(event) {
    state = "live";
    if (event.event === "skipped") skipped += event.count;
    if (event.event === "message") {
      messages.unshift({ ...event, number: ++seen });
      messages.splice(MESSAGES_MAX);
    }
    drawSoon();
  }

  /** @param {boolean} wanted */
  function pause(wanted) {
    isPaused = wanted;
    draw();
  }

  function draw() {
    const status = badge(
      isPaused && state === "live" ? "paused" : state,
      state === "live" && !isPaused ? "good" : "plain",
    );
    const counts = muted(
      ` ${plural(seen, "message")}`,
      skipped > 0 && `, and ${count(skipped)} skipped to keep up`,
    );
    patch(
      toolbar,
      h("span", status, counts),
      button(isPaused ? "Resume" : "Pause", () => pause(!isPaused)),
    );
    if (isPaused) return;
    if (messages.length > 0)
      patch(
        content,
        table(columns, messages, (it) => it.number),
      );
    else
      patch(
        content,
        state === "live" && empty("Listening", "Messages appear here as they are published."),
      );
  }

  readTap(place, signal, handle).catch((error) => {
    if (signal.aborted) return;
    state = "ended";
    patch(problem, failure(error));
    draw();
  });
  // Rows must not run away from somebody who reaches for one.
  for (const type of ["pointerdown", "focusin"]) {
    content.addEventListener(type, () => pause(messages.length > 0));
  }
  draw();
  return [problem, h("section.panel", toolbar, content)];
}

/** @type {(vhost: string) => import("../ui/table.js").Columns<Tapped>} */
function columnsFor(vhost) {
  /** @param {Tapped} message */
  function destiny({ outcome, queues, queue_count }) {
    if (outcome === "routed")
      return queueLinks(vhost, queues.slice(0, NAMED_QUEUES_MAX), queue_count);
    return badge(outcome, outcome === "unroutable" || outcome === "refused" ? "bad" : "plain");
  }
  const address = here().query.topic === undefined ? "routing_key" : "topic";
  return [
    { title: "Time", minor: true, cell: (it) => muted(timeOfDay(it.arrived_at)) },
    { title: "Sender", minor: true, cell: (it) => it.sender && senderLabel(it.sender) },
    { title: "Address", cell: (it) => code(it[address]) },
    { title: "Payload", wide: true, cell: (it) => messageButton(it, it.sender) },
    { title: "Went to", cell: destiny },
  ];
}
