import { go, here, href } from "../lib/address.js";
import { Problem, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { batched, poll } from "../lib/poll.js";
import { readTap } from "../lib/tap.js";
import { SEEN_TOPICS_MAX, TopicTree } from "../lib/topic-tree.js";
import { textField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { watch } from "../ui/live.js";
import { messageButton } from "../ui/message.js";
import {
  badge,
  button,
  empty,
  figure,
  flags,
  foreign,
  heading,
  muted,
  notice,
  when,
} from "../ui/parts.js";
import { table } from "../ui/table.js";
import { deleteRetainedButton } from "./retained.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Topic } from "../lib/topic-tree.js" */
/** @import { Exchange, TapEvent } from "../lib/types.js" */
/**
 * A topic, or with `isMore`, the offer of more of its children.
 * @typedef {{topic: Topic, depth: number, isMore?: boolean}} Row
 */

const CHILDREN_AT_A_TIME = 50;
/** Topics open by themselves while the tree has fewer rows, and no more levels, than these. */
const UNFOLDED = { rows: 30, depth: 3 };
const PAYLOAD_BYTES_MAX = 2048;
const DRAW_INTERVAL_MS = 300;
const RETAINED_INTERVAL_MS = 5000;
const byNumbers = new Intl.Collator("en", { numeric: true });

/** @type {import("../router.js").Page} */
export async function topicsPage({ signal, vhost }) {
  /** @type {Exchange} */
  const exchange = await get(["exchanges", vhost, "amq.topic"], {}, signal);
  const title = heading(
    "Topics",
    "The last value of each topic: retained, or seen since you opened this page.",
  );
  if (!exchange.may.read) {
    return [title, empty("You may not read amq.topic", "Ask an administrator for the permission.")];
  }
  return [title, treeView(signal, exchange, here().query.under || null)];
}

/**
 * @param {AbortSignal} signal
 * @param {Exchange} exchange
 * @param {string | null} under
 */
function treeView(signal, exchange, under) {
  const { vhost, name } = exchange;
  const tree = new TopicTree(under);
  /** @type {WeakMap<Topic, number>} How many children are shown: 0 while it is folded. */
  const shown = new WeakMap([[tree.root, CHILDREN_AT_A_TIME]]);
  const [status, content] = [h("div"), h("div.slot")];
  const drawSoon = batched(draw, DRAW_INTERVAL_MS, signal);
  const retained = watch(
    signal,
    (round) => loadRetained(tree.root, round),
    draw,
    RETAINED_INTERVAL_MS,
  );
  let tapState = () => badge("opening");

  /** @type {(topic: Topic, round: AbortSignal) => Promise<void>} */
  async function loadRetained(topic, round) {
    const query = {
      parent: topic.path,
      limit: (shown.get(topic) ?? 0) + 1,
      truncate: PAYLOAD_BYTES_MAX,
    };
    topic.setRetained(await get(["exchanges", vhost, name, "retained", "tree"], query, round));
    unfoldSome();
    for (const child of topic.children.values()) {
      if (child.hasRetainedBelow && shown.get(child)) await loadRetained(child, round);
    }
  }

  /** @param {TapEvent} event */
  function handle(event) {
    tapState = () => badge("live", "good");
    if (event.event === "message" && !["refused", "delayed"].includes(event.outcome))
      tree.see(event);
    drawSoon();
  }

  /** @type {(topic: Topic, depth: number) => Row[]} */
  function rowsBelow(topic, depth) {
    const most = shown.get(topic);
    if (!most) return [];
    const children = [...topic.children.values()].sort((a, b) => byNumbers.compare(a.name, b.name));
    const rows = children
      .slice(0, most)
      .flatMap((it) => [{ topic: it, depth }, ...rowsBelow(it, depth + 1)]);
    return children.length > most ? [...rows, { topic, depth, isMore: true }] : rows;
  }

  /** Decides once for each topic, so that the tree does not fold under the reader. */
  function unfoldSome() {
    const rows = rowsBelow(tree.root, 0);
    const undecided = rows.filter(({ topic }) => topic.hasChildren && !shown.has(topic));
    let room = UNFOLDED.rows - rows.length;
    for (const { topic, depth } of undecided) {
      room -= Math.max(topic.children.size, 3);
      shown.set(topic, room >= 0 && depth < UNFOLDED.depth ? CHILDREN_AT_A_TIME : 0);
    }
    if (undecided.length > 0) unfoldSome();
  }

  /** @type {(topic: Topic, children: number) => void} */
  function show(topic, children) {
    shown.set(topic, children);
    draw();
    retained.refresh();
  }

  /** @param {Row} row */
  function label({ topic, depth, isMore }) {
    const children = shown.get(topic) ?? 0;
    const text = topic.name === "" ? muted("(empty)") : foreign(topic.name);
    const onclick = () => show(topic, children > 0 ? 0 : CHILDREN_AT_A_TIME);
    let control = h("span.leaf", text);
    if (topic.hasChildren)
      control = h("button.fold", { "aria-expanded": children > 0, onclick }, icon("chevron"), text);
    if (isMore)
      control = button("Show more", () => show(topic, children + CHILDREN_AT_A_TIME), "small");
    // A new element for each count starts its animation again.
    const pulse = !isMore && topic.seenCount > 0 && h("i.pulse", { "data-key": topic.seenCount });
    return h("div.topic", { style: `--depth: ${depth}` }, control, pulse);
  }

  function draw() {
    unfoldSome();
    const rows = rowsBelow(tree.root, 0);
    const columns = [{ title: "Topic", cell: label }, ...valueColumns(exchange)];
    const full = `Only ${count(SEEN_TOPICS_MAX)} topics are followed. Start lower to see others.`;
    patch(status, tapState());
    patch(
      content,
      tree.isFull && notice("warn", full),
      rows.length > 0
        ? table(columns, rows, (it) => [it.topic.path, it.isMore])
        : empty(
            "No topics yet",
            "Publish over MQTT, or to amq.topic in any protocol, and the topic appears here.",
          ),
    );
  }

  // As a poll, the tap rests in a hidden tab, and opens again after a failure.
  const query = { topic: under && `${under}/#`, truncate: PAYLOAD_BYTES_MAX };
  poll(signal, (round) =>
    readTap({ vhost, exchange: name, query }, round, handle).catch((error) => {
      if (round.aborted) return;
      if (!(error instanceof Problem)) throw error;
      tapState = () => badge(foreign(`not live: ${error.message}`), "warn");
      draw();
    }),
  );

  const start = form({
    fields: {
      path: textField("Start below", { value: under, placeholder: "plant/7", class: "mono" }),
    },
    verb: "Show",
    look: "inline",
    action: ({ path }) => go(href(["topics"], { under: path.replace(/\/#?$/, "") || null })),
  });
  return [retained.element, h("section.panel", h("div.toolbar", start, status), content)];
}

/**
 * @param {Exchange} exchange
 * @returns {import("../ui/table.js").Column<Row>[]}
 */
function valueColumns(exchange) {
  /** @param {Topic} topic */
  function latest({ retained, lastSeen }) {
    return retained && (!lastSeen || retained.arrived_at > lastSeen.arrived_at)
      ? retained
      : lastSeen;
  }
  /** @param {Topic} topic */
  function value(topic) {
    const message = latest(topic);
    return (
      message && messageButton(message, message === topic.lastSeen ? topic.lastSeen.sender : null)
    );
  }
  /** @param {Topic} topic */
  function age(topic) {
    const message = latest(topic);
    return message && when(message.arrived_at);
  }
  /** @param {Topic} topic */
  function actions({ path, retained }) {
    const address = href(["tap"], {
      vhost: exchange.vhost,
      exchange: exchange.name,
      topic: `${path}/#`,
    });
    const removal =
      retained && exchange.may.write && deleteRetainedButton(exchange, retained.topic);
    return [removal, h("a.button.small", { href: address }, "Tap")];
  }
  /** @type {(cell: (topic: Topic) => Child) => (row: Row) => Child} */
  const of = (cell) => (row) => !row.isMore && cell(row.topic);
  return [
    { title: "Last value", wide: true, cell: of(value) },
    { title: "Kept", minor: true, cell: of((it) => flags({ retained: it.retained })) },
    { title: "Seen", numeric: true, minor: true, cell: of((it) => figure(it.seenCount)) },
    { title: "Arrived", numeric: true, minor: true, cell: of(age) },
    { title: "", cell: of(actions) },
  ];
}
