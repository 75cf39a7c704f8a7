import { mayUse } from "../lib/account.js";
import { go, here, href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { questionQuery } from "../ui/explanation.js";
import { select } from "../ui/fields.js";
import { exchangeLink, queueLink } from "../ui/links.js";
import { inScope, pagedList, vhostColumn } from "../ui/list.js";
import { messageButton, senderLabel } from "../ui/message.js";
import { badge, code, empty, figure, foreign, heading, muted, when } from "../ui/parts.js";

/** @import { Undelivered } from "../lib/types.js" */

const KINDS = {
  "": "Every kind",
  unroutable: "Unroutable",
  dropped: "Dropped",
  refused: "Refused",
};

/** @type {import("../router.js").Page} */
export function undeliveredPage({ signal }) {
  const { kind } = here().query;
  const kinds = select(KINDS, kind, { "aria-label": "Kind" });
  kinds.onchange = () =>
    go(href(["undelivered"], { ...here().query, kind: kinds.value || null, page: null }));
  /** @type {import("../ui/table.js").Columns<Undelivered>} */
  const columns = [
    {
      title: "Kind",
      minor: true,
      cell: (it) => badge(it.kind, it.kind === "unroutable" ? "warn" : "bad"),
    },
    vhostColumn(),
    { title: "What happened", wide: true, cell: story },
    { title: "Sender", minor: true, cell: (it) => it.sender && senderLabel(it.sender) },
    { title: "Count", sort: "count", numeric: true, minor: true, cell: (it) => figure(it.count) },
    { title: "Last", sort: "last_at", numeric: true, minor: true, cell: (it) => when(it.last_at) },
    { title: "", cell: explainLink },
  ];
  return [
    heading(
      "Undelivered",
      "Messages that lately matched no binding, were dropped or were refused.",
    ),
    pagedList(signal, {
      path: inScope("undelivered"),
      query: { kind },
      noun: "case",
      columns,
      key: (it) => [it.vhost, it.cause, it.exchange, it.routing_key, it.queue],
      tools: kinds,
      whenEmpty: () =>
        empty(
          "Nothing was lost lately",
          "If you miss a message, ask the routing map where it would go.",
        ),
    }),
  ];
}

/** @param {Undelivered} entry */
function story({ vhost, exchange, routing_key, queue, reason, message, sender }) {
  const place = h(
    "div",
    routing_key && [code(routing_key), " "],
    exchange !== null && [muted("to "), exchangeLink(vhost, exchange), " "],
    queue !== null && [muted("at "), queueLink(vhost, queue)],
  );
  return h(
    "div.story",
    place,
    h("div", foreign(reason)),
    message && messageButton(message, sender),
  );
}

/** @param {Undelivered} entry */
function explainLink({ vhost, exchange, routing_key, topic, message, sender }) {
  if (exchange === null || routing_key === null || !mayUse(vhost)) return null;
  const address = sender?.protocol === "MQTT" && topic !== null ? { topic } : { routing_key };
  const question = questionQuery({ exchange, address, headers: message?.properties.headers ?? {} });
  return h("a.button.small", { href: href(["map"], { vhost, ...question }) }, "Explain");
}
