// Follows the edges of the map.

/** @import { Edge, Graph } from "./graph.js" */

/**
 * Gives a function that lists a node and all that can be reached from it.
 * @param {Edge[]} edges
 * @param {"forward" | "backward"} direction
 * @param {(id: string) => boolean} [leadsOn] Whether to go past a node.
 */
export function walker(edges, direction, leadsOn = () => true) {
  const isForward = direction === "forward";
  const leaving = Map.groupBy(edges, (edge) => (isForward ? edge.from : edge.to));
  return (/** @type {string} */ start) => {
    const reached = new Set([start]);
    for (const id of reached) {
      if (leadsOn(id))
        leaving.get(id)?.forEach((edge) => reached.add(isForward ? edge.to : edge.from));
    }
    return [...reached];
  };
}

/**
 * The ids of the nodes and edges that lead to a node or from it.
 * @param {Graph} graph
 * @param {string} id
 */
export function trace(graph, id) {
  const edges = [...graph.edges.values()];
  const before = new Set(walker(edges, "backward")(id));
  const behind = new Set(walker(edges, "forward")(id));
  const ways = edges.filter((edge) => before.has(edge.to) || behind.has(edge.from));
  return new Set([...before, ...behind, ...ways.map((edge) => edge.id)]);
}
