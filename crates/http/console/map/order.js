// Puts the nodes of a graph into columns, in an order with few crossings (Sugiyama's method).

/** @import { Edge, Graph, MapNode } from "./graph.js" */
/**
 * A place in a column: of a node, or of an edge that passes through.
 * @typedef {object} Slot
 * @property {string} id
 * @property {MapNode} [node]
 * @property {number} column
 * @property {number} rank Its place from the top.
 * @property {Slot[]} left
 * @property {Slot[]} right
 */
/** @typedef {{columns: Slot[][], ways: Map<Edge, Slot[]>}} Order Ways go from left to right. */

const EXCHANGE_COLUMNS_MAX = 3;
const SWEEPS = 12;

/** @param {number[]} numbers */
export const mean = (numbers) => numbers.reduce((sum, it) => sum + it, 0) / numbers.length;

/**
 * @param {Graph} graph
 * @param {Map<string, number>} before The last order's ranks, kept unless they can be bettered.
 * @param {boolean} [isSettled] The graph has the shape that it had then, so nothing may move.
 * @returns {Order}
 */
export function order(graph, before, isSettled = false) {
  const columnOf = assignColumns(graph);
  /** @type {Slot[][]} */
  const columns = [...new Set(columnOf.values())].map(() => []);
  /** @type {(id: string, column: number, node?: MapNode) => Slot} */
  function place(id, column, node) {
    const slot = { id, node, column, rank: 0, left: [], right: [] };
    columns[column].push(slot);
    return slot;
  }
  const nodes = [...graph.nodes.values()].sort((a, b) =>
    a.id.localeCompare(b.id, "en", { numeric: true }),
  );
  const slots = new Map(
    nodes.map((node) => [node.id, place(node.id, columnOf.get(node.id) ?? 0, node)]),
  );

  const ways = new Map();
  for (const edge of graph.edges.values()) {
    const [first, last] = [edge.from, edge.to]
      .flatMap((id) => slots.get(id) ?? [])
      .sort((a, b) => a.column - b.column);
    const way = [first];
    for (let column = first.column + 1; column <= last.column; column++) {
      const slot = column === last.column ? last : place(`${edge.id} ${column}`, column);
      slot.left.push(way[way.length - 1]);
      way[way.length - 1].right.push(slot);
      way.push(slot);
    }
    ways.set(edge, first.column === last.column ? [first, last] : way);
  }

  const seat = (/** @type {Slot} */ slot) => before.get(slot.id) ?? Number.MAX_SAFE_INTEGER;
  columns.forEach((column) => sortBy(column, seat));
  return { columns: isSettled ? columns : untangle(columns), ways };
}

/**
 * Publishers, then exchanges by how many others lie before them, then queues, then consumers.
 * @param {Graph} graph
 */
function assignColumns({ nodes, edges }) {
  const isExchange = (/** @type {string} */ id) => nodes.get(id)?.role === "exchange";
  const links = [...edges.values()].filter((it) => isExchange(it.from) && isExchange(it.to));
  const feeders = Map.groupBy(links, (it) => it.to);
  /** @type {Map<string, number>} */
  const depths = new Map();
  /** @type {(id: string) => number} */
  function depthOf(id) {
    if (!depths.has(id)) {
      // Bindings may form a cycle, which ends here.
      depths.set(id, -1);
      const deepest = Math.max(-1, ...(feeders.get(id) ?? []).map((it) => depthOf(it.from)));
      depths.set(id, Math.min(deepest + 1, EXCHANGE_COLUMNS_MAX - 1));
    }
    return depths.get(id) ?? 0;
  }
  const fixed = { publisher: -1, queue: EXCHANGE_COLUMNS_MAX, consumer: EXCHANGE_COLUMNS_MAX + 1 };
  const levels = [...nodes.values()].map(({ id, role }) =>
    role === "exchange" ? depthOf(id) : fixed[role],
  );
  const used = [...new Set(levels)].sort((a, b) => a - b);
  return new Map([...nodes.keys()].map((id, index) => [id, used.indexOf(levels[index])]));
}

/** @type {(column: Slot[], key: (slot: Slot) => number) => void} */
function sortBy(column, key) {
  const keys = new Map(column.map((slot) => [slot, key(slot)]));
  column.sort((a, b) => (keys.get(a) ?? 0) - (keys.get(b) ?? 0));
  number(column);
}

/** @param {Slot[]} column */
const number = (column) => column.forEach((slot, rank) => (slot.rank = rank));

/**
 * Sweeps to and fro, moving each slot to the middle of its neighbours, and keeps the best result.
 * @param {Slot[][]} columns
 */
function untangle(columns) {
  const snapshot = () => ({ columns: columns.map((it) => [...it]), crossings: crossings(columns) });
  let best = snapshot();
  for (let sweep = 0; sweep < SWEEPS && best.crossings > 0; sweep++) {
    const side = sweep % 2 === 0 ? "left" : "right";
    for (const column of side === "left" ? columns : columns.toReversed()) {
      const anchored = column.filter((slot) => slot[side].length > 0);
      sortBy(anchored, (slot) => mean(slot[side].map((it) => it.rank)));
      // Those with no neighbour on this side stay where they are.
      column.forEach(
        (slot, rank) => (column[rank] = (slot[side].length > 0 && anchored.shift()) || slot),
      );
      number(column);
    }
    columns.forEach(swapNeighbours);
    const result = snapshot();
    if (result.crossings < best.crossings) best = result;
  }
  best.columns.forEach(number);
  return best.columns;
}

/**
 * How many edges of `upper` cross those of `lower`, on one side.
 * @type {(upper: Slot[], lower: Slot[]) => number}
 */
function inversions(upper, lower) {
  let count = 0;
  for (const one of upper) for (const other of lower) if (one.rank > other.rank) count += 1;
  return count;
}

/** @param {Slot[]} column */
function swapNeighbours(column) {
  /** @type {(upper: Slot, lower: Slot) => number} */
  const cost = (upper, lower) =>
    inversions(upper.left, lower.left) + inversions(upper.right, lower.right);
  for (let start = 1; start < column.length; start++) {
    for (
      let at = start;
      at > 0 && cost(column[at], column[at - 1]) < cost(column[at - 1], column[at]);
      at--
    ) {
      [column[at - 1], column[at]] = [column[at], column[at - 1]];
    }
  }
  number(column);
}

/** @param {Slot[][]} columns */
function crossings(columns) {
  let count = 0;
  for (const column of columns) {
    /** @type {Slot[]} */
    const above = [];
    for (const { right } of column) {
      count += inversions(above, right);
      above.push(...right);
    }
  }
  return count;
}
