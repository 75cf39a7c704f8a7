// A stacked area chart of the last minutes.

import { amend, here } from "../lib/address.js";
import { h, patch, svg } from "../lib/dom.js";
import { compact, duration, rate, timeOfDay } from "../lib/format.js";
import { refreshAll } from "../lib/poll.js";
import { select } from "./fields.js";

/** @import { Lengths, Trend } from "../lib/types.js" */
/** @typedef {{time: number, value: number}} Point */
/** @typedef {{label: string, colour: string, points: Point[]}} Series The latest point is first. */

const SAMPLE_SECONDS = 5;
const SPANS = { 60: "Last minute", 300: "Last 5 minutes", 600: "Last 10 minutes" };
const SIZE = 100;

function spanSeconds() {
  const { span = "" } = here().query;
  return Object.hasOwn(SPANS, span) ? Number(span) : 60;
}

export function spanChoice() {
  const control = select(SPANS, String(spanSeconds()), { "aria-label": "Span of the charts" });
  control.onchange = () => {
    amend({ span: control.value });
    refreshAll();
  };
  return control;
}

/** The query that asks for the samples of a chart. A rate takes one more than a length. */
export const sampling = () => ({
  msg_rates_age: spanSeconds() + SAMPLE_SECONDS,
  msg_rates_incr: SAMPLE_SECONDS,
  lengths_age: spanSeconds(),
  lengths_incr: SAMPLE_SECONDS,
});

/** @type {(label: string, colour: string, trend?: Trend) => Series} */
export function rateSeries(label, colour, trend) {
  const samples = trend?.samples ?? [];
  const points = samples.slice(1).map((before, index) => {
    const { sample, timestamp } = samples[index];
    const value = ((sample - before.sample) * 1000) / Math.max(timestamp - before.timestamp, 1);
    return { time: timestamp, value: Math.max(value, 0) };
  });
  return { label, colour, points };
}

/** @param {Lengths} lengths */
export function lengthChart({ messages_ready_details, messages_unacknowledged_details }) {
  /** @type {(label: string, colour: string, trend: Trend) => Series} */
  const series = (label, colour, { samples = [] }) => {
    return {
      label,
      colour,
      points: samples.map((it) => ({ time: it.timestamp, value: it.sample })),
    };
  };
  const ready = series("Ready", "first", messages_ready_details);
  const unacknowledged = series("Unacknowledged", "second", messages_unacknowledged_details);
  return chart("Queued messages", [ready, unacknowledged], { stacked: true, format: compact });
}

/**
 * A round number that is no less than `value`, and whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return magnitude * ([2, 3, 4, 6, 8].find((it) => it * magnitude >= value) ?? 10);
}

/**
 * @param {string} title
 * @param {Series[]} all
 * @param {{stacked?: boolean, format?: (value: number) => string}} [options]
 */
export function chart(title, all, { stacked = false, format = rate } = {}) {
  const times = all
    .map((it) => it.points)
    .reduce((a, b) => (a.length < b.length ? b : a))
    .map((it) => it.time);
  let floor = times.map(() => 0);
  const bands = all.map(({ colour, points }) => {
    const bottom = floor;
    const top = bottom.map((below, index) => below + (points[index]?.value ?? 0));
    if (stacked) floor = top;
    return { colour, bottom, top, isFlat: points.every((it) => it.value === 0) };
  });
  const highest = ceiling(Math.max(0, ...bands.flatMap((band) => band.top)));
  const spanMs = spanSeconds() * 1000;
  const xs = times.map((time) => Math.max(0, SIZE * (1 - (times[0] - time) / spanMs)));
  /** @param {number[]} values */
  const corners = (values) =>
    values.map((it, index) => `${xs[index]},${SIZE * (1 - it / highest)}`);

  const shapes = bands
    .filter((band) => !band.isFlat)
    .map(({ colour, bottom, top }) => {
      const area = svg("polygon", {
        points: [...corners(top), ...corners(bottom).reverse()].join(" "),
      });
      return svg("g", { class: colour }, area, svg("polyline", { points: corners(top).join(" ") }));
    });

  /** @param {number} index */
  const readings = (index) =>
    all.map(({ label, colour, points }) =>
      h("li", { class: colour }, `${label} `, h("strong", format(points[index]?.value ?? 0))),
    );

  /** @param {PointerEvent & {currentTarget: HTMLElement}} event */
  function onpointermove({ currentTarget: plot, clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    const distances = xs.map((x) => Math.abs(x - (SIZE * (clientX - left)) / width));
    const index = distances.indexOf(Math.min(...distances));
    const cursor = plot.querySelector(".cursor");
    if (index < 0 || !cursor) return;
    const tip = h("ul.legend", h("li.muted", timeOfDay(times[index])), readings(index));
    patch(
      cursor,
      h("div", { class: xs[index] > SIZE / 2 && "late", style: `left: ${xs[index]}%` }, tip),
    );
  }

  const picture = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" },
    shapes,
  );
  const scale = h(
    "div.scale",
    [highest, highest / 2, 0].map((it) => h("span", compact(it))),
  );
  const axis = h("div.axis", h("span", `${duration(spanMs)} ago`), h("span", "now"));
  const plot = h("div.plot", { onpointermove }, picture, h("div.cursor"));
  return h(
    "section.card",
    h("h2", title),
    h("div.chart", { "aria-hidden": true }, scale, plot, axis),
    h("ul.legend", readings(0)),
  );
}
