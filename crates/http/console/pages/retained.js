// The retained messages of an exchange.

import { go, here, href } from "../lib/address.js";
import { Problem, remove } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { confirm, toast } from "../ui/dialog.js";
import { textField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { PAYLOAD_COLUMNS, messageList } from "../ui/message-list.js";
import { button, code, empty, when } from "../ui/parts.js";

/** @import { Exchange } from "../lib/types.js" */

/**
 * @param {AbortSignal} signal
 * @param {Exchange} exchange
 */
export function retainedList(signal, exchange) {
  const { vhost, name, may } = exchange;
  const { path, query } = here();
  const filter = form({
    fields: {
      topic: textField("Topic filter", {
        value: query.topic,
        placeholder: "plant/+/status",
        class: "mono",
      }),
    },
    verb: "Filter",
    look: "inline",
    action: ({ topic }) => go(href(path, { tab: query.tab, topic: topic || null })),
  });
  const deleteAll = () => deleteMatching(exchange, query.topic ?? "#");
  return messageList(signal, {
    path: ["exchanges", vhost, name, "retained"],
    query: { topic: query.topic },
    columns: [
      { title: "Topic", cell: (it) => code(it.topic) },
      ...PAYLOAD_COLUMNS,
      { title: "Arrived", numeric: true, minor: true, cell: (it) => when(it.arrived_at) },
      may.write && { title: "", cell: (it) => deleteRetainedButton(exchange, it.topic) },
    ],
    key: (it) => it.topic,
    tools: [
      filter,
      may.write && button(query.topic ? "Delete matching" : "Delete all", deleteAll, "danger"),
    ],
    whenEmpty: () =>
      empty(
        "No retained messages",
        "Publish with RETAIN or the header x-retain to keep a last value.",
      ),
  });
}

/**
 * @param {Exchange} exchange
 * @param {string} topic
 */
export function deleteRetainedButton(exchange, topic) {
  function ask() {
    confirm({
      verb: "Delete",
      subject: ["the retained message of ", code(topic)],
      consequence: "New subscribers no longer get it.",
      async action() {
        // AMQP may publish such a key, and as a filter it would take others along.
        if (topic.split("/").some((level) => level === "+" || level === "#")) {
          throw new Problem(
            "This topic reads as a filter. Retain an empty payload under it instead.",
          );
        }
        await deleteByFilter(exchange, topic);
      },
    });
  }
  return button("Delete", ask, "small danger");
}

/** @type {(exchange: Exchange, filter: string) => void} */
function deleteMatching(exchange, filter) {
  confirm({
    verb: "Delete",
    subject: ["every retained message that matches ", code(filter)],
    consequence: "New subscribers no longer get them.",
    action: () => deleteByFilter(exchange, filter),
  });
}

/** @type {(exchange: Exchange, topic: string) => Promise<void>} */
async function deleteByFilter({ vhost, name }, topic) {
  const { deleted } = await remove(["exchanges", vhost, name, "retained"], { topic });
  toast(`Deleted ${plural(deleted, "retained message")}`);
}
