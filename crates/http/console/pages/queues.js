import { account } from "../lib/account.js";
import { go } from "../lib/address.js";
import { putNew } from "../lib/api.js";
import { ask } from "../ui/dialog.js";
import { checkField, choiceField, textField, vhostField } from "../ui/fields.js";
import { queueHref, queueLink } from "../ui/links.js";
import { inScope, pagedList, vhostColumn } from "../ui/list.js";
import { pairsField } from "../ui/pairs-field.js";
import { addButton, badge, empty, figure, flags, foreign, heading, rateOf } from "../ui/parts.js";

/** @import { Queue } from "../lib/types.js" */

/**
 * As a policy writes them. A queue's arguments have `x-` in front.
 * @type {Record<string, import("../ui/pairs-field.js").Type>}
 */
export const QUEUE_SETTINGS = {
  "dead-letter-exchange": "text",
  "dead-letter-routing-key": "text",
  "dead-letter-strategy": "text",
  "message-ttl": "number",
  "max-length": "number",
  "max-length-bytes": "number",
  overflow: "text",
  expires: "number",
  "delivery-limit": "number",
  "delayed-retry-type": "text",
  "delayed-retry-min": "number",
  "delayed-retry-max": "number",
  "consumer-timeout": "number",
  "max-age": "text",
};

/** @type {typeof QUEUE_SETTINGS} */
const ARGUMENTS = {
  ...Object.fromEntries(Object.entries(QUEUE_SETTINGS).map(([key, type]) => [`x-${key}`, type])),
  "x-max-priority": "number",
  "x-single-active-consumer": "boolean",
  "x-message-deduplication": "boolean",
};

/** @type {import("../router.js").Page} */
export function queuesPage({ signal }) {
  /** @type {import("../ui/table.js").Columns<Queue>} */
  const columns = [
    { title: "Name", sort: "name", wide: true, cell: (it) => queueLink(it.vhost, it.name) },
    vhostColumn(),
    { title: "Features", minor: true, cell: queueFeatures },
    {
      title: "Ready",
      sort: "messages_ready",
      numeric: true,
      cell: (it) => figure(it.messages_ready),
    },
    {
      title: "Unacked",
      sort: "messages_unacknowledged",
      numeric: true,
      minor: true,
      cell: (it) => figure(it.messages_unacknowledged),
    },
    {
      title: "Consumers",
      sort: "consumers",
      numeric: true,
      minor: true,
      cell: (it) => figure(it.consumers),
    },
    {
      title: "In",
      sort: "message_stats.publish_details.rate",
      numeric: true,
      cell: (it) => rateOf(it.message_stats?.publish_details),
    },
    {
      title: "Out",
      sort: "message_stats.deliver_get_details.rate",
      numeric: true,
      minor: true,
      cell: (it) => rateOf(it.message_stats?.deliver_get_details),
    },
  ];
  const about = "Where messages wait. A subscription of MQTT, STOMP or JSON is a queue too.";
  return [
    heading("Queues", about, account.usableVhosts.length > 0 && addButton("New queue", addQueue)),
    pagedList(signal, {
      path: inScope("queues"),
      noun: "queue",
      columns,
      key: (it) => [it.vhost, it.name],
      whenEmpty: () =>
        empty(
          "No queues yet",
          "Choose New queue, or let a client declare one or subscribe to a topic.",
        ),
    }),
  ];
}

/** @param {Queue} queue */
export function queueFeatures(queue) {
  const deadLetters =
    "x-dead-letter-exchange" in queue.arguments ||
    "dead-letter-exchange" in queue.effective_policy_definition;
  return [
    flags({
      [queue.type]: queue.type !== "classic",
      durable: queue.durable,
      exclusive: queue.exclusive,
      "auto-delete": queue.auto_delete,
      "dead-letters": deadLetters,
    }),
    queue.policy && badge(["policy ", foreign(queue.policy)], "good"),
  ];
}

function addQueue() {
  const types = {
    "": "The virtual host's default",
    classic: "classic",
    quorum: "quorum",
    stream: "stream",
  };
  ask({
    title: "New queue",
    fields: {
      vhost: vhostField(),
      name: textField("Name", { required: true }),
      type: choiceField("Type", types),
      durable: checkField("Durable: it outlasts a restart", true),
      autoDelete: checkField("Auto-delete: it goes with its last consumer"),
      extras: pairsField("Arguments", "argument", { known: ARGUMENTS }),
    },
    verb: "Create",
    async action({ vhost, name, type, durable, autoDelete, extras }) {
      const all = { "x-queue-type": type || undefined, ...extras };
      await putNew(["queues", vhost, name], { durable, auto_delete: autoDelete, arguments: all });
      go(queueHref(vhost, name));
    },
  });
}
