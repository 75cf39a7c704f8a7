// The bindings of a queue or an exchange.

import { exchangeSegment, post, remove } from "../lib/api.js";
import { exchangeLabel } from "../lib/format.js";
import { ask, confirm, toast } from "../ui/dialog.js";
import { choiceField, fixedField, nameField, textField } from "../ui/fields.js";
import { destinationLink, exchangeLink } from "../ui/links.js";
import { pagedList } from "../ui/list.js";
import { pairsField } from "../ui/pairs-field.js";
import { addButton, button, code, empty, flags, foreign, muted, pairs } from "../ui/parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Binding, Exchange, Queue } from "../lib/types.js" */
/** @import { Field } from "../ui/fields.js" */
/** @import { Column } from "../ui/table.js" */

/** @type {Column<Binding>} */
const SOURCE = { title: "From", sort: "source", cell: (it) => exchangeLink(it.vhost, it.source) };
/** @type {Column<Binding>} */
const DESTINATION = {
  title: "To",
  sort: "destination",
  cell: (it) => [
    destinationLink(it.vhost, it),
    " ",
    flags({ exchange: it.destination_type === "exchange" }),
  ],
};

/** @type {(signal: AbortSignal, queue: Queue) => Child} */
export function bindingsToQueue(signal, { vhost, name, may }) {
  const add = may.write && (() => bindTo(vhost, "q", name));
  return bindingList(signal, ["queues", vhost, name, "bindings"], SOURCE, add);
}

/** @type {(signal: AbortSignal, exchange: Exchange) => Child} */
export function bindingsToExchange(signal, { vhost, name, may }) {
  const add = may.write && (() => bindTo(vhost, "e", name));
  return bindingList(signal, ["exchanges", vhost, name, "bindings", "destination"], SOURCE, add);
}

/** @type {(signal: AbortSignal, exchange: Exchange) => Child} */
export function bindingsFromExchange(signal, { vhost, name, may }) {
  function add() {
    const kind = choiceField("Leads to", { q: "a queue", e: "an exchange" });
    const destination = nameField("Destination", () => [
      kind.read() === "q" ? "queues" : "exchanges",
      vhost,
    ]);
    bind(vhost, { source: fixedField(name), kind, destination });
  }
  const path = ["exchanges", vhost, exchangeSegment(name), "bindings", "source"];
  return bindingList(signal, path, DESTINATION, may.read && name !== "" && add);
}

/**
 * @param {AbortSignal} signal
 * @param {string[]} path
 * @param {Column<Binding>} otherEnd
 * @param {(() => void) | false} add False if the user may change none.
 */
function bindingList(signal, path, otherEnd, add) {
  /** @param {Binding} binding */
  function removal(binding) {
    if (binding.source === "") return muted("implied");
    return add && button("Unbind", () => unbind(binding), "small danger");
  }
  return pagedList(signal, {
    path,
    noun: "binding",
    columns: [
      otherEnd,
      { title: "Key", sort: "routing_key", cell: (it) => code(it.routing_key) },
      { title: "Arguments", minor: true, wide: true, cell: (it) => pairs(it.arguments) },
      { title: "", cell: removal },
    ],
    key: (it) => [it.source, it.destination_type, it.destination, it.properties_key],
    tools: add && addButton("New binding", add),
    whenEmpty: () =>
      empty(
        "No bindings",
        "Add one to carry an exchange's messages to a queue or another exchange.",
      ),
  });
}

/** @type {(vhost: string, kind: "q" | "e", destination: string) => void} */
function bindTo(vhost, kind, destination) {
  const source = nameField("From exchange", () => ["exchanges", vhost], {
    placeholder: "amq.topic",
  });
  bind(vhost, { source, kind: fixedField(kind), destination: fixedField(destination) });
}

/**
 * @param {string} vhost
 * @param {Record<"source" | "kind" | "destination", Field<string>>} ends
 */
function bind(vhost, ends) {
  const hint = "Keys have dots. For the MQTT filter plant/+/temp, bind plant.*.temp on amq.topic.";
  ask({
    title: "New binding",
    fields: {
      ...ends,
      key: textField("Binding key", { hint, class: "mono" }),
      extras: pairsField("Arguments", "argument", {
        known: { "x-match": "text", "x-retained": "boolean" },
      }),
    },
    verb: "Bind",
    async action({ source, kind, destination, key, extras }) {
      await post(["bindings", vhost, "e", source, kind, destination], {
        routing_key: key,
        arguments: extras,
      });
      toast("Bound ", foreign(destination), " to ", foreign(source));
    },
  });
}

/** @param {Binding} binding */
function unbind({ vhost, source, destination, destination_type, routing_key, properties_key }) {
  // The API decodes this once more, which lets even the keys "." and ".." be named.
  const id = properties_key.replaceAll(".", "%2E");
  confirm({
    verb: "Unbind",
    subject: foreign(destination),
    consequence: [
      "It no longer gets messages from ",
      foreign(exchangeLabel(source)),
      " by the key ",
      code(routing_key || '""'),
      ".",
    ],
    action: () => remove(["bindings", vhost, "e", source, destination_type[0], destination, id]),
  });
}
