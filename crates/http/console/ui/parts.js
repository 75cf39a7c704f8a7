// The small pieces that pages are made of.

import { here, href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, dateAndTime, fromNow, legible, rate } from "../lib/format.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Table, Trend } from "../lib/types.js" */
/** @typedef {"plain" | "good" | "warn" | "bad"} Tone */

/**
 * Text that somebody else chose, kept from reordering what is around it.
 * @param {string} text
 */
export const foreign = (text) => h("bdi", legible(text));

/** @param {string} text */
export const code = (text) => h("code", foreign(text));

/** @param {Child[]} content */
export const muted = (...content) => h("span.muted", content);

/**
 * @param {Child} text
 * @param {Tone} [tone]
 */
export const badge = (text, tone = "plain") => h("span.badge", { class: tone }, text);

/**
 * A badge for each label whose condition holds.
 * @param {Record<string, unknown>} conditions
 */
export function flags(conditions) {
  return Object.keys(conditions).flatMap((label) => (conditions[label] ? badge(label) : []));
}

/**
 * The class that gives a protocol its colour.
 * @param {string} protocol Such as "Web MQTT 5-0".
 */
export function protocolClass(protocol) {
  return /amqp|mqtt|stomp|json/.exec(protocol.toLowerCase())?.[0] ?? "http";
}

/** @param {string} protocol */
export function protocolBadge(protocol) {
  return h("span.badge.protocol", { class: protocolClass(protocol) }, protocol);
}

/**
 * Zeros are faint, so that the other figures stand out.
 * @param {number} number
 */
export const figure = (number) => h("span", { class: !number && "faint" }, count(number));

/** @param {Trend} [trend] */
export const rateOf = (trend) =>
  h("span", { class: !trend?.rate && "faint" }, rate(trend?.rate ?? 0));

/** @param {number} time */
export const when = (time) => h("time", { title: dateAndTime(time) }, fromNow(time));

/**
 * @param {Child} label
 * @param {() => unknown} onclick
 * @param {"primary" | "danger" | "small" | "small danger"} [look]
 */
export function button(label, onclick, look) {
  return h("button.button", { type: "button", class: look, onclick }, label);
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const addButton = (label, onclick) => button([icon("add"), label], onclick, "primary");

/**
 * @param {string} label
 * @param {import("./icons.js").IconName} name
 * @param {(event: MouseEvent) => unknown} onclick
 */
export function iconButton(label, name, onclick) {
  const attributes = { type: "button", title: label, "aria-label": label, onclick };
  return h("button.icon-button", attributes, icon(name));
}

/**
 * @param {Child} label
 * @param {string} address
 */
export const linkButton = (label, address) => h("a.button", { href: address }, label);

/**
 * @param {Child} title
 * @param {Child} about
 * @param {Child[]} actions
 */
export function heading(title, about, ...actions) {
  const titles = h("div", h("h1", { tabindex: -1 }, title), h("p.muted", about));
  return h("header.heading", titles, h("div.actions", actions));
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export const card = (title, ...content) => h("section.card", h("h2", title), content);

/**
 * @param {string} title
 * @param {Child[]} advice What to do next.
 */
export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p", advice));

/**
 * @param {Tone} tone
 * @param {Child[]} content
 */
export function notice(tone, ...content) {
  const attributes = { class: tone, role: tone === "bad" ? "alert" : "status" };
  return h(
    "div.notice",
    attributes,
    icon(tone === "good" ? "check" : "warning"),
    h("div", content),
  );
}

/** @param {[label: string, value: Child, address?: string][]} entries */
export function tiles(entries) {
  const all = entries.map(([label, value, address]) =>
    h(address ? "a.tile" : "div.tile", { href: address }, muted(label), h("strong", value)),
  );
  return h("div.tiles", all);
}

/**
 * Leaves out the entries that have no value.
 * @param {[label: Child, value: Child][]} entries
 */
export function facts(entries) {
  const known = entries.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

/**
 * Arguments or headers. Values are written as JSON, which shows 3 apart from "3".
 * @param {Table} table
 */
export function pairs(table) {
  const entries = Object.entries(table).map(([name, value]) =>
    h("li", muted(foreign(name), " "), foreign(JSON.stringify(value))),
  );
  return entries.length > 0 && h("ul.pairs", entries);
}

/**
 * Links to the parts of a page, and the part that the address names.
 * @param {({id: string, label: Child, show: () => Child} | false)[]} parts
 */
export function tabs(parts) {
  const { path, query } = here();
  const offered = parts.filter((part) => part !== false);
  const open = offered.find(({ id }) => id === query.tab) ?? offered[0];
  const links = offered.map(({ id, label }) =>
    h("a", { href: href(path, { tab: id }), "aria-current": id === open.id }, label),
  );
  return [h("nav.tabs", { "aria-label": "Parts of this page" }, links), open.show()];
}
