import { account, hasTag } from "../lib/account.js";
import { get, post, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, duration } from "../lib/format.js";
import { refreshAll } from "../lib/poll.js";
import { ask, confirm, toast } from "../ui/dialog.js";
import { textField } from "../ui/fields.js";
import { live } from "../ui/live.js";
import { addButton, badge, button, card, code, empty, figure, foreign } from "../ui/parts.js";
import { heading, muted, notice, tiles } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { BrokerNode, Cluster, Member, RaftGroup } from "../lib/types.js" */

/** @type {Record<Member["state"], import("../ui/parts.js").Tone>} */
const TONES = { serving: "good", joining: "warn", drained: "warn", leaving: "warn", down: "bad" };

/** @type {import("../router.js").Page} */
export function clusterPage({ signal }) {
  const about = "Its nodes, and where each group of durable queues is kept.";
  if (!account.isInCluster) {
    const advice = ["Start it with ", code("--node"), " and ", code("--cluster"), " to make it one."];
    return [heading("Cluster", about), empty("This broker is not a node of a cluster", advice)];
  }
  /**
   * @param {AbortSignal} round
   * @returns {Promise<[Cluster, BrokerNode[]]>}
   */
  const load = (round) => Promise.all([get(["cluster"], {}, round), get(["nodes"], {}, round)]);
  const actions = hasTag("administrator") && [
    button("Rebalance", rebalance),
    addButton("Add a node", addNode),
  ];
  return [
    heading("Cluster", about, actions),
    live(signal, load, ([cluster, nodes]) => [
      problems(cluster),
      totals(cluster),
      card("Nodes", members(cluster, nodes)),
      card("Groups", groups(cluster)),
    ]),
  ];
}

/** @param {Cluster} cluster */
function problems({ node, reason, nodes }) {
  const refusals = nodes.filter((it) => it.problem);
  return h(
    "div.slot",
    reason && notice("bad", h("strong", foreign(node), " is not ready: "), `${reason}.`),
    refusals.map((it) =>
      notice("bad", h("strong", "Node ", foreign(it.name), ": "), foreign(it.problem ?? "")),
    ),
  );
}

/** @param {Cluster} cluster */
function totals({ node, nodes, groups }) {
  /** @type {<T>(all: T[], isCounted: (item: T) => unknown) => string} */
  const share = (all, isCounted) => `${all.filter(isCounted).length} of ${all.length}`;
  return tiles([
    ["Nodes serving", share(nodes, (it) => it.state === "serving")],
    ["Groups with a leader", share(groups, (it) => it.leader)],
    ["Groups in sync", share(groups, (it) => it.in_sync.length === it.replicas.length)],
    ["Seen from", foreign(node)],
  ]);
}

/**
 * @param {Cluster} cluster
 * @param {BrokerNode[]} nodes
 */
function members(cluster, nodes) {
  /** @type {(read: (node: BrokerNode) => string) => (member: Member) => string} */
  const measured = (read) => (member) => {
    const node = nodes.find((it) => it.name === member.name && it.running);
    return node ? read(node) : "";
  };
  const minor = { numeric: true, minor: true };
  /** @type {import("../ui/table.js").Columns<Member>} */
  const columns = [
    { title: "Name", cell: (it) => foreign(it.name) },
    { title: "Address", minor: true, cell: (it) => code(it.address) },
    {
      title: "State",
      wide: true,
      cell: (it) => [badge(it.state, TONES[it.state]), " ", it.alarm && badge(it.alarm, "bad")],
    },
    { title: "Replicas", ...minor, cell: (it) => figure(it.replicas) },
    { title: "Leads", numeric: true, cell: (it) => figure(it.leads) },
    { title: "Memory", ...minor, cell: measured((it) => bytes(it.mem_resident ?? 0)) },
    { title: "Free disk", ...minor, cell: measured((it) => bytes(it.disk_free ?? 0)) },
    { title: "Running for", ...minor, cell: measured((it) => duration(it.uptime)) },
  ];
  if (hasTag("administrator")) columns.push({ title: "Actions", numeric: true, cell: nodeActions });
  return table(columns, cluster.nodes, (it) => it.name);
}

/** @param {Member} member */
function nodeActions({ name, state }) {
  const path = ["cluster", "nodes", name];
  const drain = () =>
    confirm({
      verb: "Drain",
      subject: foreign(name),
      consequence: "It closes its clients and hands on its groups, until it starts again.",
      action: () => put([...path, "drain"], {}).then(refreshAll),
    });
  const revive = () =>
    ask({
      title: ["End the drain of ", foreign(name)],
      fields: {},
      verb: "Serve again",
      action: () => remove([...path, "drain"]).then(refreshAll),
    });
  const forget = () =>
    confirm({
      verb: "Remove",
      subject: foreign(name),
      consequence: "Its replicas move to the other nodes, and then it is no longer a member.",
      action: () => remove(path).then(refreshAll),
    });
  return [
    state === "serving" && button("Drain", drain, "small"),
    state === "drained" && button("Serve again", revive, "small"),
    " ",
    state !== "leaving" && button("Remove", forget, "small danger"),
  ];
}

/** @param {Cluster} cluster */
function groups(cluster) {
  /** @type {(group: RaftGroup) => import("../lib/dom.js").Child} */
  const replicas = ({ replicas, in_sync }) =>
    replicas.map((name) => [
      in_sync.includes(name) ? badge(foreign(name), "good") : badge([foreign(name), " is behind"], "bad"),
      " ",
    ]);
  /** @type {import("../ui/table.js").Columns<RaftGroup>} */
  const columns = [
    { title: "Group", cell: (it) => it.name },
    { title: "Leader", cell: (it) => (it.leader ? foreign(it.leader) : badge("none", "bad")) },
    {
      title: "Replicas",
      wide: true,
      cell: (it) => [replicas(it), it.leader && !it.settled && muted("moving")],
    },
  ];
  return table(columns, cluster.groups, (it) => it.name);
}

function addNode() {
  ask({
    title: "Add a node",
    about: "Then start it with an empty data folder, and with the members as its peers.",
    fields: {
      name: textField("Name", { required: true, hint: "Its --node" }),
      address: textField("Address", { required: true, hint: "HOST:PORT of its --cluster" }),
    },
    verb: "Add",
    async action({ name, address }) {
      await put(["cluster", "nodes", name], { address });
      toast("Added ", foreign(name));
      refreshAll();
    },
  });
}

function rebalance() {
  ask({
    title: "Rebalance",
    about: "Replicas and leaders move until the nodes have even shares. Clients carry on.",
    fields: {},
    verb: "Rebalance",
    action: () => post(["cluster", "rebalance"]).then(refreshAll),
  });
}
