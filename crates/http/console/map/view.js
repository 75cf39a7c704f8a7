// Draws the map: edges in SVG, and over them nodes and labels in HTML, which can cut off long text.

import { h, patch, svg } from "../lib/dom.js";
import { legible, rate } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { foreign, protocolClass } from "../ui/parts.js";
import { Graph } from "./graph.js";
import { labelText, layOut } from "./layout.js";
import { order } from "./order.js";
import { trace } from "./walk.js";

/** @import { Edge, MapNode } from "./graph.js" */
/** @import { Box, Course } from "./layout.js" */

const HEADINGS = {
  publisher: "Publishers",
  exchange: "Exchanges",
  queue: "Queues",
  consumer: "Consumers",
};
const MARKS = { lit: "on the path", near: "near miss", stopped: "stops here" };
/** Below this scale the text is too small to read, and the map scrolls instead. */
const SCALE_MIN = 0.72;

export class MapView {
  element = h("div.map");
  #graph = new Graph();
  #order = order(this.#graph, new Map());
  /** The id of the node whose ways are traced. */
  #pointedAt = "";

  /** @param {AbortSignal} signal */
  constructor(signal) {
    // Drawing within the observer's own call would change the size that it is reporting.
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.#draw()));
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  /** @param {Graph} graph */
  show(graph) {
    const ranks = new Map(this.#order.columns.flat().map((slot) => [slot.id, slot.rank]));
    const shape = (/** @type {Graph} */ it) =>
      String([...it.nodes.keys(), ...it.edges.keys()].sort());
    this.#order = order(graph, ranks, shape(graph) === shape(this.#graph));
    this.#graph = graph;
    this.#draw();
  }

  #pointAt(id = "") {
    this.#pointedAt = id;
    // A node also loses the focus while it is being removed, in the midst of a drawing.
    requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    if (this.#graph.nodes.size === 0) return patch(this.element);
    const room = this.element.clientWidth;
    const { width, height, headings, boxes, courses } = layOut(this.#order, room);
    const scale = Math.max(room / width, SCALE_MIN);
    const traced = this.#graph.nodes.has(this.#pointedAt) && trace(this.#graph, this.#pointedAt);
    /** @param {MapNode | Edge} part */
    const looks = (part) => {
      const isDim = traced ? !traced.has(part.id) : this.#graph.isExplained && !part.mark;
      return [part.colour, part.mark, isDim && "dim"].filter(Boolean).join(" ");
    };

    const titles = headings.map(({ role, x }, index) => {
      const isRepeat = headings[index - 1]?.role === role;
      return !isRepeat && h("h2", { "data-key": role, style: `left: ${x}px` }, HEADINGS[role]);
    });
    const edges = [...courses].map(([edge, course]) => edgeView(edge, course, looks(edge)));
    const labels = [...courses].map(([edge, course]) => labelView(edge, course, looks(edge)));
    const nodes = [...boxes].map(
      ([{ node }, box]) => node && nodeView(node, box, looks(node), (id) => this.#pointAt(id)),
    );
    const picture = svg("svg", { width, height, "aria-hidden": true }, arrowhead(), edges);
    const sheet = h(
      "div.sheet",
      { style: `width: ${width}px; height: ${height}px; scale: ${scale}` },
      picture,
      titles,
      labels,
      nodes,
    );
    const size = `width: ${Math.floor(width * scale)}px; height: ${Math.ceil(height * scale)}px`;
    patch(this.element, h("div.extent", { style: size }, sheet));
    this.#setSpeeds();
  }

  /** Changing an animation's duration would make its dots jump, and changing its rate does not. */
  #setSpeeds() {
    for (const animation of this.element.getAnimations({ subtree: true })) {
      const target = animation.effect instanceof KeyframeEffect && animation.effect.target;
      if (!(animation instanceof CSSAnimation && target instanceof SVGElement)) continue;
      animation.updatePlaybackRate(Number(target.dataset.speed));
    }
  }
}

function arrowhead() {
  const attributes = { id: "arrowhead", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto" };
  const size = { markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  return svg("marker", { ...attributes, ...size }, svg("path", { d: "M0 0 8 4 0 8z" }));
}

/** @type {(edge: Edge, course: Course, looks: string) => SVGElement} */
function edgeView({ id, kind, pace }, { path }, looks) {
  // Rates span many orders of magnitude, and all must be told apart.
  const level = Math.min(Math.log10(1 + pace), 5);
  const dots = pace > 0 && svg("path.dots", { d: path, "data-speed": (0.6 + level).toFixed(1) });
  const attributes = {
    "data-key": id,
    class: `${kind} ${looks}`,
    style: `--level: ${level.toFixed(1)}`,
  };
  return svg("g.edge", attributes, svg("path.line", { d: path }), dots);
}

/** @type {(edge: Edge, course: Course, looks: string) => HTMLElement | undefined} */
function labelView(edge, { label }, looks) {
  if (!label) return undefined;
  const style = `left: ${label.x}px; top: ${label.y}px; max-width: ${label.width}px`;
  const title = edge.labels.map(legible).join("\n");
  return h(
    "span.key",
    { "data-key": edge.id, class: `${edge.kind} ${looks}`, style, title },
    foreign(labelText(edge)),
  );
}

/** @type {(node: MapNode, box: Box, looks: string, pointAt: (id?: string) => void) => Node} */
function nodeView(node, { x, y, width, height }, looks, pointAt) {
  const { id, role, title, detail, mark } = node;
  const [enter, leave] = [() => pointAt(id), () => pointAt()];
  const attributes = {
    "data-key": id,
    class: `${role} ${looks}`,
    href: node.address,
    title: legible(title),
    "aria-label": [`${role} ${legible(title)}`, detail, mark && MARKS[mark]]
      .filter(Boolean)
      .join(", "),
    style: `left: ${x}px; top: ${y - height / 2}px; width: ${width}px; height: ${height}px`,
    onpointerenter: enter,
    onpointerleave: leave,
    onfocus: enter,
    onblur: leave,
  };
  return h(
    "a.node",
    attributes,
    h("strong", (role === "exchange" || role === "queue") && icon(role), h("span", foreign(title))),
    h("small", h("span", detail), node.rate > 0 && h("b", rate(node.rate))),
  );
}

export function legend() {
  const protocols = ["AMQP", "MQTT", "STOMP", "JSON", "HTTP"].map((name) =>
    h("li", { class: protocolClass(name) }, name),
  );
  const lines = { "dead-letter": "dead letters", lit: "path", near: "near miss" };
  const strokes = Object.entries(lines).map(([look, text]) =>
    h("li.stroke", { class: look }, text),
  );
  return h("ul.legend", { "aria-label": "Legend" }, protocols, strokes);
}
