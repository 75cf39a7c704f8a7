// The messages that an exchange holds until they are due.

import { remove } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { confirm, toast } from "../ui/dialog.js";
import { PAYLOAD_COLUMNS, messageList } from "../ui/message-list.js";
import { button, code, empty, muted, when } from "../ui/parts.js";

/** @import { Delayed, Exchange } from "../lib/types.js" */

/**
 * @param {AbortSignal} signal
 * @param {Exchange} exchange
 */
export function delayedList(signal, { vhost, name, may }) {
  const path = ["exchanges", vhost, name, "delayed"];

  /** @param {Delayed} message */
  function cancel({ id, routing_key }) {
    confirm({
      verb: "Drop",
      subject: ["the message for ", code(routing_key)],
      consequence: "It will never be delivered.",
      action: () => remove([...path, String(id)]),
    });
  }

  function cancelAll() {
    confirm({
      verb: "Drop",
      subject: "every delayed message",
      consequence: "None of them will be delivered.",
      action: async () =>
        toast(`Dropped ${plural((await remove(path)).deleted, "delayed message")}`),
    });
  }

  /** @type {import("../ui/table.js").Columns<Delayed>} */
  const columns = [
    { title: "Due", cell: (it) => when(it.due_at) },
    { title: "Routing key", cell: (it) => code(it.routing_key) },
    ...PAYLOAD_COLUMNS,
    may.write && { title: "", cell: (it) => button("Cancel", () => cancel(it), "small danger") },
  ];
  const how =
    name === "amq.topic"
      ? "to the topic $delayed/SECONDS/TOPIC"
      : "with the header x-delay, in milliseconds";
  return messageList(signal, {
    path,
    columns,
    key: (it) => it.id,
    tools: [muted("The soonest is first."), may.write && button("Cancel all", cancelAll, "danger")],
    whenEmpty: () => empty("No delayed messages", `To delay one, publish it ${how}.`),
  });
}
