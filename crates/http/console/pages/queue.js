import { account } from "../lib/account.js";
import { go, href } from "../lib/address.js";
import { get, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { chart, lengthChart, rateSeries, sampling } from "../ui/chart.js";
import { confirm, toast } from "../ui/dialog.js";
import { link, vhostLink } from "../ui/links.js";
import { live } from "../ui/live.js";
import { button, card, empty, facts, figure, flags, foreign, heading } from "../ui/parts.js";
import { linkButton, muted, pairs, rateOf, tabs, tiles } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { bindingsToQueue } from "./bindings.js";
import { browser } from "./browse.js";
import { queueFeatures } from "./queues.js";

/** @import { Query } from "../lib/api.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Consumer, Queue } from "../lib/types.js" */

const FIGURES = "messages_ready,messages_unacknowledged,consumers,message_stats";

/** @type {import("../router.js").Page} */
export async function queuePage({ signal, names: [vhost, name] }) {
  const path = ["queues", vhost, name];
  /** @type {Queue} */
  const queue = await get(path, {}, signal);
  const { may } = queue;
  /** @type {(query: () => Query, draw: (queue: Queue) => Child) => Node[]} */
  const livePart = (query, draw) => live(signal, (round) => get(path, query(), round), draw);
  return [
    heading(
      foreign(name),
      ["Queue in ", vhostLink(vhost), " ", queueFeatures(queue)],
      linkButton("Show on the map", href(["map"], { vhost, q: name })),
      may.write &&
        linkButton(
          "Publish",
          href(["publish"], { vhost, exchange: "amq.default", routing_key: name }),
        ),
      may.read && queue.type !== "stream" && button("Purge", () => purge(queue), "danger"),
      may.configure && button("Delete", () => deleteQueue(queue), "danger"),
    ),
    livePart(() => ({ columns: FIGURES }), figures),
    tabs([
      { id: "activity", label: "Activity", show: () => livePart(sampling, activity) },
      may.read && { id: "messages", label: "Messages", show: () => browser(signal, queue) },
      { id: "bindings", label: "Bindings", show: () => bindingsToQueue(signal, queue) },
      {
        id: "consumers",
        label: "Consumers",
        show: () => livePart(() => ({ columns: "consumer_details" }), consumers),
      },
    ]),
  ];
}

/** @param {Queue} queue */
function figures(queue) {
  return tiles([
    ["Ready", figure(queue.messages_ready)],
    ["Unacknowledged", figure(queue.messages_unacknowledged)],
    ["Consumers", figure(queue.consumers)],
    ["In", rateOf(queue.message_stats?.publish_details)],
    ["Out", rateOf(queue.message_stats?.deliver_get_details)],
  ]);
}

/** @param {Queue} queue */
function activity(queue) {
  const rates = [
    rateSeries("In", "first", queue.message_stats?.publish_details),
    rateSeries("Out", "second", queue.message_stats?.deliver_get_details),
    rateSeries("Redelivered", "third", queue.message_stats?.redeliver_details),
  ];
  const settings = facts([
    ["Type", queue.type],
    ["Node", account.isInCluster && foreign(queue.node || "none, while it has no leader")],
    ["Replicas", queue.members && foreign(queue.members.join(", "))],
    ["Arguments", pairs(queue.arguments)],
    ["Policy", queue.policy && foreign(queue.policy)],
    ["Operator policy", queue.operator_policy && foreign(queue.operator_policy)],
    ["From policies", pairs(queue.effective_policy_definition)],
    ["Ready payloads", bytes(queue.message_bytes_ready)],
    ["In memory", bytes(queue.memory)],
  ]);
  return [h("div.columns", lengthChart(queue), chart("Rates", rates)), card("Details", settings)];
}

/** @param {Queue} queue */
function consumers({ consumer_details }) {
  /** @type {import("../ui/table.js").Columns<Consumer>} */
  const columns = [
    {
      title: "Connection",
      cell: ({ channel_details: { connection_name: name } }) =>
        name ? link(href(["connections", name]), name) : muted("another user's"),
    },
    { title: "User", minor: true, cell: (it) => foreign(it.channel_details.user ?? "") },
    { title: "Tag", wide: true, cell: (it) => foreign(it.consumer_tag) },
    {
      title: "Features",
      minor: true,
      cell: (it) => flags({ acknowledges: it.ack_required, "standing by": !it.active }),
    },
    { title: "Prefetch", numeric: true, minor: true, cell: (it) => figure(it.prefetch_count) },
  ];
  return h(
    "section.panel",
    consumer_details.length > 0
      ? table(columns, consumer_details, (it) => [
          it.channel_details.connection_name,
          it.consumer_tag,
        ])
      : empty("No consumers", "Messages wait here until a client consumes from this queue."),
  );
}

/** @param {Queue} queue */
function purge({ vhost, name }) {
  confirm({
    verb: "Purge",
    subject: foreign(name),
    consequence: "Every message that is ready is dropped, without a dead letter.",
    async action() {
      await remove(["queues", vhost, name, "contents"]);
      toast("Purged ", foreign(name));
    },
  });
}

/** @param {Queue} queue */
function deleteQueue({ vhost, name }) {
  confirm({
    verb: "Delete",
    subject: foreign(name),
    consequence: "Its messages and bindings go with it, and its consumers are cancelled.",
    async action() {
      await remove(["queues", vhost, name]);
      go(href(["queues"]));
      toast("Deleted ", foreign(name));
    },
  });
}
