import { mayUse } from "../lib/account.js";
import { remove } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { confirm } from "../ui/dialog.js";
import { link, queueHref } from "../ui/links.js";
import { inScope, pagedList, vhostColumn } from "../ui/list.js";
import { button, empty, figure, flags, foreign, heading, muted, when } from "../ui/parts.js";

/** @import { Session } from "../lib/types.js" */

/** @type {import("../router.js").Page} */
export function sessionsPage({ signal }) {
  /** @type {import("../ui/table.js").Columns<Session>} */
  const columns = [
    {
      title: "Client id",
      sort: "client_id",
      wide: true,
      cell: (it) => [
        link(queueHref(it.vhost, it.name), it.client_id),
        " ",
        flags({ will: it.has_will }),
      ],
    },
    { title: "User", sort: "user", minor: true, cell: (it) => foreign(it.user) },
    vhostColumn(),
    { title: "Messages", sort: "messages", numeric: true, cell: (it) => figure(it.messages) },
    {
      title: "Subscriptions",
      sort: "subscriptions",
      numeric: true,
      minor: true,
      cell: (it) => figure(it.subscriptions),
    },
    {
      title: "Left",
      sort: "disconnected_at",
      numeric: true,
      minor: true,
      cell: (it) => when(it.disconnected_at),
    },
    {
      title: "Expires",
      sort: "expires_at",
      numeric: true,
      minor: true,
      cell: (it) => (it.expires_at === null ? muted("never") : when(it.expires_at)),
    },
    {
      title: "",
      cell: (it) => mayUse(it.vhost) && button("Delete", () => deleteSession(it), "small danger"),
    },
  ];
  return [
    heading(
      "Offline sessions",
      "MQTT clients that are away, for which the broker keeps subscriptions and messages.",
    ),
    pagedList(signal, {
      path: inScope("sessions"),
      noun: "session",
      columns,
      key: (it) => [it.vhost, it.name],
      whenEmpty: () =>
        empty(
          "No offline sessions",
          "Connect an MQTT client with a kept session, and it is listed here while it is away.",
        ),
    }),
  ];
}

/** @param {Session} session */
function deleteSession({ vhost, name, client_id, messages }) {
  confirm({
    verb: "Delete",
    subject: ["the session of ", foreign(client_id)],
    consequence: `The client loses its subscriptions and ${plural(messages, "waiting message")}.`,
    action: () => remove(["sessions", vhost, name]),
  });
}
