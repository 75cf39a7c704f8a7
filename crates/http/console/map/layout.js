// Gives the ordered columns their coordinates, and the edges their curves.

import { mean } from "./order.js";

/** @import { Edge, Role } from "./graph.js" */
/** @import { Order, Slot } from "./order.js" */
/** @typedef {{x: number, y: number, width: number, height: number}} Box `y` is its middle. */
/** @typedef {{path: string, label?: {x: number, y: number, width: number}}} Course */

/** @type {Record<Role, number>} */
const NODE_WIDTHS = { publisher: 150, exchange: 146, queue: 184, consumer: 150 };
const NODE_HEIGHT = 46;
const NODE_GAP = 16;
/** What an edge that only passes through a column takes up there. */
const PASSAGE_HEIGHT = 2;
const LABEL = { height: 21, characterWidth: 7, padding: 18, widthMax: 180, margin: 10 };
const CURVE_WIDTH = { least: 48, most: 260 };
const MARGIN = { top: 46, side: 18, bottom: 18 };
const LOOP_WIDTH = 36;
const ROUNDS = 24;

/**
 * @param {Order} order
 * @param {number} room The width to fill, if the columns need no more.
 */
export function layOut({ columns, ways }, room) {
  // A label lies on its edge's last stretch, so each labelled edge arrives on a line of its own.
  const labelled = [...ways].filter(
    ([edge, way]) => edge.labels.length > 0 && way[0].id === edge.from,
  );
  const arrivals = Map.groupBy(labelled, ([, way]) => way[way.length - 1]);
  const labelRooms = columns.map((column) => {
    const widths = column
      .flatMap((slot) => arrivals.get(slot) ?? [])
      .map(([edge]) => labelWidth(edge));
    return widths.length > 0 ? Math.max(...widths) + LABEL.margin : 0;
  });
  const widths = columns.map((column) => NODE_WIDTHS[roleOf(column)]);
  const fixed = [...widths, ...labelRooms, 2 * MARGIN.side].reduce((sum, it) => sum + it);
  const gaps = Math.max(columns.length - 1, 1);
  const curveWidth = Math.min(Math.max((room - fixed) / gaps, CURVE_WIDTH.least), CURVE_WIDTH.most);
  const width = Math.max(room, fixed + gaps * curveWidth);

  /** @type {Map<Slot, Box>} */
  const boxes = new Map();
  let x = MARGIN.side + (width - fixed - (columns.length - 1) * curveWidth) / 2;
  const headings = columns.map((column, index) => {
    x += labelRooms[index];
    for (const slot of column) {
      const lines = arrivals.get(slot)?.length ?? 0;
      const height = slot.node ? Math.max(NODE_HEIGHT, lines * LABEL.height + 4) : PASSAGE_HEIGHT;
      boxes.set(slot, { x, y: 0, width: widths[index], height });
    }
    const heading = { role: roleOf(column), x };
    x += widths[index] + curveWidth;
    return heading;
  });
  const boxOf = (/** @type {Slot} */ slot) => /** @type {Box} */ (boxes.get(slot));
  const height = align(columns, boxOf);

  /** @type {Map<Edge, number>} How far below its node's middle an edge arrives. */
  const offsets = new Map();
  for (const edges of arrivals.values()) {
    const origin = (/** @type {[Edge, Slot[]]} */ [, way]) => boxOf(way[way.length - 2]).y;
    edges.sort((a, b) => origin(a) - origin(b));
    edges.forEach(([edge], index) =>
      offsets.set(edge, (index - (edges.length - 1) / 2) * LABEL.height),
    );
  }
  /** @type {Map<Edge, Course>} */
  const courses = new Map();
  for (const [edge, way] of ways) {
    const stops = way.map((slot) => ({ ...boxOf(slot), lead: labelRooms[slot.column] }));
    const last = stops[stops.length - 1];
    last.y += offsets.get(edge) ?? 0;
    if (isLoop(way)) {
      courses.set(edge, {
        path: way[0].id === edge.from ? loop(stops[0], last) : loop(last, stops[0]),
      });
    } else {
      const label = { x: last.x - LABEL.margin, y: last.y, width: labelWidth(edge) };
      courses.set(edge, {
        path: curve(stops, way[0].id === edge.from),
        label: edge.labels.length > 0 ? label : undefined,
      });
    }
  }
  return { width, height, headings, boxes, courses };
}

/** @param {Slot[]} way */
const isLoop = ([first, second]) => first.column === second.column;

/** @param {Slot[]} column */
const roleOf = (column) => column.find((slot) => slot.node)?.node?.role ?? "exchange";

/** @param {Edge} edge */
export const labelText = ({ labels }) =>
  labels[0] + (labels.length > 1 ? ` +${labels.length - 1}` : "");

/** @param {Edge} edge */
function labelWidth(edge) {
  if (edge.labels.length === 0) return 0;
  return Math.min(
    Math.ceil(labelText(edge).length * LABEL.characterWidth) + LABEL.padding,
    LABEL.widthMax,
  );
}

/**
 * Draws each slot towards its neighbours, within the height that the fullest column needs.
 * @param {Slot[][]} columns
 * @param {(slot: Slot) => Box} boxOf
 * @returns {number} The height of the whole.
 */
function align(columns, boxOf) {
  const stacks = columns.map((column) => {
    let length = -NODE_GAP;
    const packed = column
      .map(boxOf)
      .map(({ height }) => (length += NODE_GAP + height) - height / 2);
    return { column, packed, length };
  });
  const longest = Math.max(0, ...stacks.map((it) => it.length));
  for (let round = 0; round < ROUNDS; round++) {
    for (const { column, packed, length } of round % 2 === 0 ? stacks : stacks.toReversed()) {
      const slack = longest - length;
      const wishes = column.map((slot, index) => {
        const sides = [slot.left, slot.right].filter((side) => side.length > 0);
        if (round === 0 || sides.length === 0) return slack / 2;
        return (
          mean(sides.map((side) => mean(side.map((it) => boxOf(it).y)))) -
          MARGIN.top -
          packed[index]
        );
      });
      nearestAscending(wishes).forEach((shift, index) => {
        boxOf(column[index]).y = Math.round(
          MARGIN.top + packed[index] + Math.min(Math.max(shift, 0), slack),
        );
      });
    }
  }
  return MARGIN.top + longest + MARGIN.bottom;
}

/**
 * The closest sequence that never descends, by pooling adjacent violators. As shifts of packed
 * slots, it is the closest placement in which none overlap.
 * @param {number[]} values
 */
function nearestAscending(values) {
  /** @type {number[][]} */
  const pools = [];
  for (const value of values) {
    const pool = [value];
    while (pools.length > 0 && mean(pools[pools.length - 1]) > mean(pool))
      pool.push(...(pools.pop() ?? []));
    pools.push(pool);
  }
  return pools.flatMap((pool) => pool.fill(mean(pool)));
}

/**
 * Level through each column and under the labels before it, with an S between columns.
 * @param {(Box & {lead: number})[]} stops From left to right.
 * @param {boolean} isRightward
 */
function curve(stops, isRightward) {
  const corners = stops.flatMap(({ x, y, width, lead }, index) => {
    if (index === 0) return { x: x + width, y };
    return [
      { x: x - lead, y },
      { x: index === stops.length - 1 ? x : x + width, y },
    ];
  });
  if (!isRightward) corners.reverse();
  const steps = corners.slice(1).map(({ x, y }, index) => {
    const middle = (corners[index].x + x) / 2;
    return `C${middle} ${corners[index].y} ${middle} ${y} ${x} ${y}`;
  });
  return `M${corners[0].x} ${corners[0].y}${steps.join("")}`;
}

/**
 * From one box to another of the same column, round their right side.
 * @type {(from: Box, to: Box) => string}
 */
function loop(from, to) {
  const [x, start, end] = [from.x + from.width, from.y + from.height / 4, to.y - to.height / 4];
  return `M${x} ${start}C${x + LOOP_WIDTH} ${start} ${x + LOOP_WIDTH} ${end} ${x} ${end}`;
}
