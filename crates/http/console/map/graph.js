// Turns a picture of a vhost into nodes and edges.

import { href } from "../lib/address.js";
import { compact, exchangeLabel } from "../lib/format.js";
import { isDeadEnd } from "../ui/explanation.js";
import { exchangeHref, queueHref } from "../ui/links.js";
import { protocolClass } from "../ui/parts.js";
import { walker } from "./walk.js";

/** @import { Explanation, Group, Picture, Route } from "../lib/types.js" */
/** @import { Reading } from "./feed.js" */
/** @typedef {"publisher" | "exchange" | "queue" | "consumer"} Role */
/** @typedef {"lit" | "near" | "stopped"} Mark What an explanation says of it. */
/**
 * @typedef {object} MapNode
 * @property {string} id
 * @property {Role} role
 * @property {string} title
 * @property {string} detail
 * @property {string} address
 * @property {number} rate
 * @property {string} [colour]
 * @property {Mark} [mark]
 */
/**
 * @typedef {object} Edge
 * @property {string} id
 * @property {string} from
 * @property {string} to
 * @property {"client" | "binding" | "implied" | "alternate" | "dead-letter"} kind
 * @property {string[]} labels
 * @property {number} pace Messages a second at most. It sets the motion, and is never shown.
 * @property {string} [colour]
 * @property {Mark} [mark]
 */

/** @type {(role: Role, name: string) => string} */
const idOf = (role, name) => `${role} ${name}`;

export class Graph {
  /** @type {Map<string, MapNode>} */
  nodes = new Map();
  /** @type {Map<string, Edge>} */
  edges = new Map();
  isExplained = false;

  /** @type {(role: Role, name: string, node: Omit<MapNode, "id" | "role">) => string} */
  add(role, name, node) {
    const id = idOf(role, name);
    this.nodes.set(id, { id, role, ...node });
    return id;
  }

  /**
   * Gives the edge of this kind between two nodes, unless one of them is not in the picture.
   * @param {Edge["kind"]} kind
   * @param {string} from
   * @param {string} to
   * @param {Partial<Edge>} [traits]
   */
  join(kind, from, to, traits) {
    if (!this.nodes.has(from) || !this.nodes.has(to)) return undefined;
    const id = JSON.stringify([kind, from, to]);
    const edge = this.edges.get(id) ?? { id, kind, from, to, labels: [], pace: 0 };
    this.edges.set(id, edge);
    return Object.assign(edge, traits);
  }

  /**
   * All bindings between two nodes share an edge, whose first label is the latest one's.
   * @param {Route} route
   */
  bind(route) {
    const [from, to] = [
      idOf("exchange", route.source),
      idOf(route.destination_type, route.destination),
    ];
    if (route.source === "") return this.join("implied", from, to);
    const [edge, label] = [this.join("binding", from, to), labelOf(route)];
    if (edge && label) edge.labels = [label, ...edge.labels.filter((it) => it !== label)];
    return edge;
  }
}

/** @param {Route} route */
function labelOf({ topic, routing_key, arguments: table }) {
  const headers = Object.entries(table).filter(([name]) => !name.startsWith("x-"));
  return (
    topic ??
    (routing_key || headers.map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(" "))
  );
}

/**
 * @param {string} vhost
 * @param {Reading} reading
 * @param {Explanation} [explanation]
 */
export function buildGraph(vhost, reading, explanation) {
  const graph = new Graph();
  addTopology(graph, vhost, reading);
  addClients(graph, vhost, reading);
  addDetours(graph, reading.picture);
  if (explanation) mark(graph, explanation);
  setPaces(graph);
  return graph;
}

/** @type {(graph: Graph, vhost: string, reading: Reading) => void} */
function addTopology(graph, vhost, { picture, rate }) {
  for (const { name, type } of picture.exchanges) {
    graph.add("exchange", name, {
      title: exchangeLabel(name),
      detail: type.replace(/^x-(message-)?|-message$/g, ""),
      address: exchangeHref(vhost, name),
      rate: rate("exchange in", name),
    });
  }
  for (const { name, client_id, messages, consumers } of picture.queues) {
    const presence = consumers > 0 ? "session" : "offline";
    graph.add("queue", name, {
      title: client_id ?? name,
      detail: `${compact(messages)} queued${client_id === null ? "" : ` · ${presence}`}`,
      address: queueHref(vhost, name),
      rate: rate("queue in", name),
    });
  }
  picture.bindings.toReversed().forEach((binding) => graph.bind(binding));
}

/** @type {(graph: Graph, vhost: string, reading: Reading) => void} */
function addClients(graph, vhost, { picture, rate }) {
  /** @param {Group} group */
  const describe = ({ protocol, user, name, connections }) => ({
    title: name || user,
    detail: connections > 1 ? `${protocol} × ${compact(connections)}` : protocol,
    address: href(["connections"], { vhost, q: name.replace(/\*$/, "") || user }),
    colour: protocolClass(protocol),
  });
  for (const group of picture.publishers) {
    const rates = group.exchanges.map(({ name }) => rate("publisher", group.id, name));
    const node = { ...describe(group), rate: rates.reduce((sum, it) => sum + it, 0) };
    const id = graph.add("publisher", group.id, node);
    group.exchanges.forEach(({ name }, index) => {
      graph.join("client", id, idOf("exchange", name), { pace: rates[index], colour: node.colour });
    });
  }
  for (const group of picture.consumers) {
    const node = { ...describe(group), rate: rate("consumer", group.id) };
    const id = graph.add("consumer", group.id, node);
    for (const name of group.queues) {
      const pace = Math.min(node.rate, rate("queue out", name));
      graph.join("client", idOf("queue", name), id, { pace, colour: node.colour });
    }
  }
}

/**
 * The ways that no listed binding stands for.
 * @type {(graph: Graph, picture: Picture) => void}
 */
function addDetours(graph, { exchanges, queues }) {
  for (const { name, alternate } of exchanges) {
    if (alternate === null) continue;
    graph.join("alternate", idOf("exchange", name), idOf("exchange", alternate), {
      labels: ["otherwise"],
    });
  }
  for (const { name, dead_letter_exchange: exchange, dead_letter_routing_key: key } of queues) {
    if (exchange === null) continue;
    const to = exchange === "" && key !== null ? idOf("queue", key) : idOf("exchange", exchange);
    graph.join("dead-letter", idOf("queue", name), to);
  }
  // The default exchange reaches every queue. That is drawn where nothing else does.
  const reached = new Set([...graph.edges.values()].map((edge) => edge.to));
  for (const id of queues.map(({ name }) => idOf("queue", name))) {
    if (!reached.has(id)) graph.join("implied", idOf("exchange", ""), id);
  }
}

/**
 * The broker counts nothing per binding. But one carries no more than enters the exchanges before
 * it, and no more than arrives in the queues behind it.
 * @param {Graph} graph
 */
function setPaces(graph) {
  const routes = [...graph.edges.values()].filter((edge) => edge.kind !== "client");
  /** @type {(id: string) => boolean} */
  const isExchange = (id) => graph.nodes.get(id)?.role === "exchange";
  const upstream = walker(routes, "backward", isExchange);
  const downstream = walker(routes, "forward", isExchange);
  /** @param {string[]} ids */
  const total = (ids) => ids.reduce((sum, id) => sum + (graph.nodes.get(id)?.rate ?? 0), 0);
  for (const edge of routes) {
    const arrivals = total(downstream(edge.to).filter((id) => !isExchange(id)));
    edge.pace = Math.min(total(upstream(edge.from)), arrivals);
  }
}

/** @type {(graph: Graph, explanation: Explanation) => void} */
function mark(graph, { steps, near_misses }) {
  /** @type {(part: MapNode | Edge | undefined, mark: Mark) => void} */
  function set(part, mark) {
    if (part) part.mark = mark;
  }
  graph.isExplained = true;
  for (const miss of near_misses.toReversed()) {
    set(graph.bind(miss), "near");
    set(graph.nodes.get(idOf(miss.destination_type, miss.destination)), "near");
  }
  for (const step of steps) {
    const outcome = isDeadEnd(step) ? "stopped" : "lit";
    if (step.kind === "exchange") set(graph.nodes.get(idOf("exchange", step.exchange)), outcome);
    if (step.kind === "queue") set(graph.nodes.get(idOf("queue", step.queue)), outcome);
    if (step.kind === "binding") set(graph.bind(step), outcome);
    if (step.kind === "alternate") {
      const [from, to] = [idOf("exchange", step.source), idOf("exchange", step.destination)];
      set(graph.join("alternate", from, to), "lit");
      set(graph.nodes.get(from), "lit");
    }
  }
  for (const edge of graph.edges.values()) {
    if (edge.kind !== "client" || graph.nodes.get(edge.from)?.mark !== "lit") continue;
    set(edge, "lit");
    set(graph.nodes.get(edge.to), "lit");
  }
}
