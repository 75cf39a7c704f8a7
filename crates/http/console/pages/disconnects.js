import { h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { inScope, pagedList, vhostColumn } from "../ui/list.js";
import { badge, empty, foreign, heading, protocolBadge, when } from "../ui/parts.js";
import { peerOf } from "./connections.js";

/** @import { Disconnect } from "../lib/types.js" */

/** @type {import("../router.js").Page} */
export function disconnectsPage({ signal }) {
  /** @type {import("../ui/table.js").Columns<Disconnect>} */
  const columns = [
    {
      title: "Client",
      cell: (it) => h("span.name", { title: it.name }, foreign(it.client_id || peerOf(it))),
    },
    { title: "Protocol", sort: "protocol", minor: true, cell: (it) => protocolBadge(it.protocol) },
    { title: "User", sort: "user", minor: true, cell: (it) => foreign(it.user ?? "") },
    vhostColumn(),
    {
      title: "Reason",
      sort: "expected",
      wide: true,
      cell: (it) =>
        h(
          "div.story",
          h("div", !it.expected && [badge("unexpected", "warn"), " "], foreign(it.reason)),
        ),
    },
    {
      title: "Lasted",
      numeric: true,
      minor: true,
      cell: (it) => duration(it.disconnected_at - it.connected_at),
    },
    {
      title: "Ended",
      sort: "disconnected_at",
      numeric: true,
      minor: true,
      cell: (it) => when(it.disconnected_at),
    },
  ];
  return [
    heading("Disconnects", "The connections that ended lately, and why."),
    pagedList(signal, {
      path: inScope("disconnects"),
      noun: "disconnect",
      columns,
      key: (it) => [it.name, it.connected_at],
      whenEmpty: () =>
        empty("No connection has ended", "When a client drops off, look here for the reason."),
    }),
  ];
}
