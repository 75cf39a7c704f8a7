// A table of items.

import { h } from "../lib/dom.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title Empty for a column of buttons.
 * @property {(item: Item) => Child} cell
 * @property {string} [sort] The API's field.
 * @property {boolean} [numeric]
 * @property {boolean} [minor] Left out on a narrow screen.
 * @property {boolean} [wide] Takes the room that is left.
 */

/**
 * @template Item
 * @typedef {(Column<Item> | false)[]} Columns
 */

/**
 * @typedef {object} Sorting
 * @property {string | undefined} order A field, after a minus if it descends.
 * @property {(order: string) => void} change
 */

/**
 * @template Item
 * @param {Columns<Item>} columns
 * @param {Item[]} items
 * @param {(item: Item, index: number) => unknown} key Tells an item from the others.
 * @param {Sorting} [sorting]
 */
export function table(columns, items, key, sorting) {
  const shown = columns.filter((column) => column !== false);
  const rows = items.map((item, index) => {
    const cells = shown.map((column) => h("td", { class: classOf(column) }, column.cell(item)));
    return h("tr", { "data-key": JSON.stringify(key(item, index)) }, cells);
  });
  const head = h(
    "tr",
    shown.map((column) => header(column, sorting)),
  );
  return h("div.table", h("table", h("thead", head), h("tbody", rows)));
}

/** @param {Column<never>} column */
function classOf({ title, numeric, minor, wide }) {
  const classes = [numeric && "numeric", minor && "minor", wide && "wide", !title && "buttons"];
  return classes.filter(Boolean).join(" ") || null;
}

/**
 * @param {Column<never>} column
 * @param {Sorting} [sorting]
 */
function header(column, sorting) {
  const { title, sort, numeric } = column;
  const attributes = { scope: "col", class: classOf(column) };
  if (!sorting || !sort) return h("th", attributes, title || h("span.unseen", "Actions"));

  // Of figures, the largest are the ones that people look for.
  const [first, second] = numeric ? [`-${sort}`, sort] : [sort, `-${sort}`];
  const onclick = () => sorting.change(sorting.order === first ? second : first);
  const direction = { [sort]: "ascending", [`-${sort}`]: "descending" }[sorting.order ?? ""];
  const control = h("button", { type: "button", onclick }, title);
  return h("th", { ...attributes, "aria-sort": direction }, control);
}
