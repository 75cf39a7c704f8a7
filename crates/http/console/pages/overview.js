import { hasTag } from "../lib/account.js";
import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration } from "../lib/format.js";
import { chart, lengthChart, rateSeries, sampling, spanChoice } from "../ui/chart.js";
import { live } from "../ui/live.js";
import {
  badge,
  card,
  code,
  facts,
  figure,
  foreign,
  heading,
  linkButton,
  muted,
} from "../ui/parts.js";
import { protocolBadge, protocolClass, rateOf, tiles } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { BrokerNode, Overview } from "../lib/types.js" */

/** @type {import("../router.js").Page} */
export function overviewPage({ signal }) {
  /**
   * @param {AbortSignal} round
   * @returns {Promise<[Overview, BrokerNode[]]>}
   */
  const load = (round) =>
    Promise.all([
      get(["overview"], sampling(), round),
      hasTag("monitoring") ? get(["nodes"], {}, round) : [],
    ]);
  const toMap = linkButton("Open the routing map", href(["map"]));
  return [
    heading("Overview", "What the broker is doing, in every protocol.", spanChoice(), toMap),
    live(signal, load, ([overview, nodes]) => {
      const node = nodes.find((it) => it.name === overview.node);
      const whose = overview.clustered ? ` of ${overview.node}` : "";
      return [
        totals(overview),
        h(
          "div.columns",
          byProtocol("Published", overview, "publish_details"),
          byProtocol("Delivered", overview, "deliver_get_details"),
          lengthChart(overview.queue_totals),
          card("Protocols", protocols(overview)),
          node && card(`Resources${whose}`, resources(node, overview)),
          card("Broker", about(overview, node)),
        ),
      ];
    }),
  ];
}

/** @param {Overview} overview */
function totals({ object_totals, queue_totals, message_stats }) {
  const { drop_unroutable_details: dropped, return_unroutable_details: returned } = message_stats;
  const unroutable = { rate: (dropped?.rate ?? 0) + (returned?.rate ?? 0) };
  return tiles([
    ["Published", rateOf(message_stats.publish_details)],
    ["Delivered", rateOf(message_stats.deliver_get_details)],
    ["Unroutable", rateOf(unroutable), href(["undelivered"], { kind: "unroutable" })],
    ["Queued", figure(queue_totals.messages), href(["queues"], { sort: "-messages_ready" })],
    ["Queues", figure(object_totals.queues), href(["queues"])],
    ["Connections", figure(object_totals.connections), href(["connections"])],
  ]);
}

/**
 * @param {string} title
 * @param {Overview} overview
 * @param {`${string}_details`} trend
 */
function byProtocol(title, { protocols }, trend) {
  const series = protocols.map((it) =>
    rateSeries(it.name, protocolClass(it.name), it.message_stats[trend]),
  );
  return chart(title, series, { stacked: true });
}

/** @param {Overview} overview */
function protocols(overview) {
  /** @type {import("../ui/table.js").Columns<Overview["protocols"][number]>} */
  const columns = [
    { title: "Protocol", cell: (it) => protocolBadge(it.name) },
    { title: "Connections", numeric: true, minor: true, cell: (it) => figure(it.connections) },
    { title: "Published", numeric: true, cell: (it) => rateOf(it.message_stats.publish_details) },
    {
      title: "Delivered",
      numeric: true,
      cell: (it) => rateOf(it.message_stats.deliver_get_details),
    },
  ];
  return table(columns, overview.protocols, (it) => it.name);
}

/**
 * @param {BrokerNode} node
 * @param {Overview} overview
 */
function resources(node, { alarms }) {
  /** @type {(used: number, limit: number, format: (value: number) => string) => Child} */
  const gauge = (used, limit, format) => [
    format(used),
    muted(` of ${format(limit)}`),
    h("meter", { value: used, max: limit, high: 0.8 * limit, optimum: 0, "aria-hidden": true }),
  ];
  const { disk_free, disk_free_limit, fd_used, fd_total, mem_resident } = node;
  const floor = disk_free_limit !== null && muted(` (alarm below ${bytes(disk_free_limit)})`);
  return facts([
    ["Alarms", alarms.length > 0 ? alarms.map((it) => badge(it, "bad")) : badge("none", "good")],
    ["Message memory", gauge(node.mem_used, node.mem_limit, bytes)],
    ["Open files", fd_used !== null && fd_total !== null && gauge(fd_used, fd_total, count)],
    ["Process memory", mem_resident !== null && bytes(mem_resident)],
    ["Free disk", disk_free !== null && [bytes(disk_free), floor]],
  ]);
}

/**
 * @param {Overview} overview
 * @param {BrokerNode} [node]
 */
function about({ cluster_name, product_version, listeners }, node) {
  const own = listeners?.filter((it) => it.node === node?.name);
  const addresses = own?.map(({ protocol, ip_address, port }) => {
    const host = ip_address.includes(":") ? `[${ip_address}]` : ip_address;
    return h("div", code(`${host}:${port}`), muted(` ${protocol}`));
  });
  return facts([
    ["Name", foreign(cluster_name)],
    ["Version", `Warren ${product_version}`],
    ["Running for", node && duration(node.uptime)],
    ["Listening on", addresses],
  ]);
}
