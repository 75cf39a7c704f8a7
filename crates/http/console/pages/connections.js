import { account, hasTag } from "../lib/account.js";
import { go, here, href } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, duration } from "../lib/format.js";
import { confirm, toast } from "../ui/dialog.js";
import { link, vhostLink } from "../ui/links.js";
import { pagedList, vhostColumn } from "../ui/list.js";
import { live } from "../ui/live.js";
import { badge, button, card, empty, facts, figure, flags, foreign, heading } from "../ui/parts.js";
import { muted, pairs, protocolBadge, tiles, when } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Channel, Connection } from "../lib/types.js" */

/** @type {import("../router.js").Page} */
export function connectionsPage({ signal }) {
  const { vhost } = here().query;
  /** @type {import("../ui/table.js").Columns<Connection>} */
  const columns = [
    {
      title: "Client",
      wide: true,
      cell: (it) => link(href(["connections", it.name]), clientName(it)),
    },
    {
      title: "Protocol",
      sort: "protocol",
      cell: (it) => [protocolBadge(it.protocol), features(it)],
    },
    { title: "User", sort: "user", minor: true, cell: (it) => foreign(it.user) },
    vhostColumn(),
    { title: "From", sort: "name", minor: true, cell: (it) => muted(peerOf(it)) },
    {
      title: "Sent",
      sort: "recv_oct",
      numeric: true,
      minor: true,
      cell: (it) => bytes(it.recv_oct),
    },
    {
      title: "Received",
      sort: "send_oct",
      numeric: true,
      minor: true,
      cell: (it) => bytes(it.send_oct),
    },
    {
      title: "Connected",
      sort: "connected_at",
      numeric: true,
      minor: true,
      cell: (it) => when(it.connected_at),
    },
  ];
  return [
    heading(
      "Connections",
      hasTag("monitoring") ? "The clients of every protocol." : "Your clients, of every protocol.",
    ),
    pagedList(signal, {
      path: vhost ? ["vhosts", vhost, "connections"] : ["connections"],
      noun: "connection",
      columns,
      key: (it) => it.name,
      whenEmpty: () =>
        empty(
          "Nobody is connected",
          "Point any AMQP, MQTT or STOMP client at the broker, or run warren demo.",
        ),
    }),
  ];
}

/** @param {{peer_host: string, peer_port: number}} client */
export const peerOf = ({ peer_host, peer_port }) =>
  `${peer_host.includes(":") ? `[${peer_host}]` : peer_host}:${peer_port}`;

/** @param {Connection} connection */
function clientName(connection) {
  const { connection_name, client_id } = connection.client_properties;
  const name = connection_name || client_id;
  return typeof name === "string" && name !== "" ? name : peerOf(connection);
}

/** @param {Connection} connection */
function features({ ssl, state }) {
  return [flags({ TLS: ssl }), state !== "running" && badge(state, "bad")];
}

/** @type {import("../router.js").Page} */
export async function connectionPage({ signal, names: [name] }) {
  const path = ["connections", name];
  /** @type {Connection} */
  const connection = await get(path, {}, signal);
  const mayClose = hasTag("administrator") || connection.user === account.name;
  /** @type {(round: AbortSignal) => Promise<[Connection, Channel[]]>} */
  const load = async (round) => [
    await get(path, {}, round),
    await get([...path, "channels"], {}, round),
  ];
  return [
    heading(
      foreign(clientName(connection)),
      ["Connection in ", vhostLink(connection.vhost), " ", protocolBadge(connection.protocol)],
      mayClose && button("Disconnect", () => disconnect(connection), "danger"),
    ),
    live(signal, load, ([latest, channels]) => [
      details(latest),
      channels.length > 0 && channelTable(channels),
    ]),
  ];
}

/** @param {Connection} connection */
function details(connection) {
  const { ssl_protocol, ssl_cipher, peer_cert_subject, timeout } = connection;
  const transport = facts([
    ["User", foreign(connection.user)],
    ["Node", account.isInCluster && foreign(connection.node)],
    ["Addresses", connection.name],
    ["Heartbeat", timeout > 0 ? `${timeout} s` : "none"],
    ["TLS", ssl_protocol ? `${ssl_protocol}, ${ssl_cipher}` : "no"],
    ["Certificate", peer_cert_subject && foreign(peer_cert_subject)],
  ]);
  return [
    tiles([
      ["State", connection.state],
      ["Connected for", duration(Math.max(0, Date.now() - connection.connected_at))],
      ["Sent", bytes(connection.recv_oct)],
      ["Received", bytes(connection.send_oct)],
    ]),
    h(
      "div.columns",
      card("Details", transport),
      card(
        "What the client says of itself",
        pairs(connection.client_properties) || muted("Nothing."),
      ),
    ),
  ];
}

/** @param {Channel[]} channels */
function channelTable(channels) {
  /** @type {import("../ui/table.js").Columns<Channel>} */
  const columns = [
    { title: "Channel", cell: (it) => it.number },
    {
      title: "Mode",
      minor: true,
      wide: true,
      cell: (it) => flags({ confirms: it.confirm, transactions: it.transactional }),
    },
    { title: "Consumers", numeric: true, cell: (it) => figure(it.consumer_count) },
    { title: "Prefetch", numeric: true, minor: true, cell: (it) => figure(it.prefetch_count) },
    { title: "Unacked", numeric: true, cell: (it) => figure(it.messages_unacknowledged) },
    {
      title: "Unconfirmed",
      numeric: true,
      minor: true,
      cell: (it) => figure(it.messages_unconfirmed),
    },
  ];
  return h(
    "section.panel",
    table(columns, channels, (it) => it.number),
  );
}

/** @param {Connection} connection */
function disconnect(connection) {
  confirm({
    verb: "Disconnect",
    subject: foreign(clientName(connection)),
    consequence:
      "What it has not acknowledged goes back to its queues. The client may connect again.",
    async action() {
      await call("DELETE", ["connections", connection.name], {
        headers: { "x-reason": "Closed in the console" },
      });
      go(href(["connections"]));
      toast("Disconnected ", foreign(clientName(connection)));
    },
  });
}
