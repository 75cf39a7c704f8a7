import { account } from "../lib/account.js";
import { go } from "../lib/address.js";
import { putNew } from "../lib/api.js";
import { ask } from "../ui/dialog.js";
import { checkField, choiceField, textField, vhostField } from "../ui/fields.js";
import { exchangeHref, exchangeLink } from "../ui/links.js";
import { inScope, pagedList, vhostColumn } from "../ui/list.js";
import { pairsField } from "../ui/pairs-field.js";
import { addButton, badge, empty, figure, flags, foreign, heading, rateOf } from "../ui/parts.js";

/** @import { Exchange } from "../lib/types.js" */

const TYPES = [
  "topic",
  "direct",
  "fanout",
  "headers",
  "x-consistent-hash",
  "x-delayed-message",
  "x-message-deduplication",
];

/** @type {Record<string, import("../ui/pairs-field.js").Type>} */
const ARGUMENTS = {
  "alternate-exchange": "text",
  "x-delayed-type": "text",
  "hash-header": "text",
  "hash-property": "text",
  "x-message-deduplication": "boolean",
  "x-cache-size": "number",
  "x-cache-ttl": "number",
};

/** @type {import("../router.js").Page} */
export function exchangesPage({ signal }) {
  /** @type {import("../ui/table.js").Columns<Exchange>} */
  const columns = [
    { title: "Name", sort: "name", wide: true, cell: (it) => exchangeLink(it.vhost, it.name) },
    vhostColumn(),
    { title: "Type", sort: "type", cell: (it) => it.type },
    { title: "Features", minor: true, cell: exchangeFeatures },
    {
      title: "Retained",
      sort: "retained",
      numeric: true,
      minor: true,
      cell: (it) => figure(it.retained),
    },
    {
      title: "Delayed",
      sort: "delayed",
      numeric: true,
      minor: true,
      cell: (it) => figure(it.delayed),
    },
    {
      title: "In",
      sort: "message_stats.publish_in_details.rate",
      numeric: true,
      cell: (it) => rateOf(it.message_stats?.publish_in_details),
    },
    {
      title: "Out",
      sort: "message_stats.publish_out_details.rate",
      numeric: true,
      minor: true,
      cell: (it) => rateOf(it.message_stats?.publish_out_details),
    },
  ];
  const about = "Where messages are published. Topics of every protocol go through amq.topic.";
  return [
    heading(
      "Exchanges",
      about,
      account.usableVhosts.length > 0 && addButton("New exchange", addExchange),
    ),
    pagedList(signal, {
      path: inScope("exchanges"),
      noun: "exchange",
      columns,
      key: (it) => [it.vhost, it.name],
      whenEmpty: () =>
        empty("No exchanges to see", "Ask an administrator for a permission in a virtual host."),
    }),
  ];
}

/** @param {Exchange} exchange */
export function exchangeFeatures({ durable, internal, auto_delete, policy }) {
  return [
    flags({ durable, internal, "auto-delete": auto_delete }),
    policy && badge(["policy ", foreign(policy)], "good"),
  ];
}

function addExchange() {
  ask({
    title: "New exchange",
    fields: {
      vhost: vhostField(),
      name: textField("Name", { required: true }),
      type: choiceField("Type", TYPES),
      durable: checkField("Durable: it outlasts a restart", true),
      auto_delete: checkField("Auto-delete: it goes with its last binding"),
      internal: checkField("Internal: only other exchanges publish to it"),
      arguments: pairsField("Arguments", "argument", { known: ARGUMENTS }),
    },
    verb: "Create",
    async action({ vhost, name, ...settings }) {
      await putNew(["exchanges", vhost, name], settings);
      go(exchangeHref(vhost, name));
    },
  });
}
