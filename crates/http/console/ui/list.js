// A live table that the broker searches, sorts and pages.

import { account } from "../lib/account.js";
import { amend, here } from "../lib/address.js";
import { Refusal, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { batched } from "../lib/poll.js";
import { icon } from "./icons.js";
import { watch } from "./live.js";
import { pageNumber, pager } from "./pager.js";
import { empty, foreign } from "./parts.js";
import { table } from "./table.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Paged } from "../lib/types.js" */
/** @import { Column, Columns } from "./table.js" */

const PAGE_SIZE = 50;
const TYPING_MS = 200;

/**
 * A box whose text is kept in the address, as `q`.
 * @param {AbortSignal} signal
 * @param {string} label
 * @param {() => void} reload
 */
export function searchBox(signal, label, reload) {
  const reloadSoon = batched(reload, TYPING_MS, signal);
  const input = h("input", {
    type: "search",
    value: here().query.q,
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    oninput() {
      amend({ q: input.value || null, page: null }, "replaceState");
      reloadSoon();
    },
  });
  return h("div.search", icon("search"), input);
}

/**
 * The path of a list in the chosen vhost, or in all of them.
 * @param {string} name
 */
export function inScope(name) {
  const { vhost } = here().query;
  return vhost ? [name, vhost] : [name];
}

/** @returns {Column<{vhost: string | null}> | false} Only where it tells items apart. */
export function vhostColumn() {
  if (here().query.vhost || account.visibleVhosts.length < 2) return false;
  return {
    title: "Virtual host",
    sort: "vhost",
    minor: true,
    cell: (it) => foreign(it.vhost ?? ""),
  };
}

/**
 * @template Item
 * @param {AbortSignal} signal
 * @param {object} list
 * @param {string[]} list.path
 * @param {import("../lib/api.js").Query} [list.query]
 * @param {string} list.noun
 * @param {Columns<Item>} list.columns
 * @param {(item: Item) => unknown} list.key
 * @param {() => Child} list.whenEmpty
 * @param {Child} [list.tools] Shown beside the search.
 */
export function pagedList(signal, { path, query, noun, columns, key, whenEmpty, tools }) {
  const content = h("div.slot");
  const pages = pager(() => refresh());
  const { element: problem, refresh } = watch(signal, load, draw);

  /**
   * @param {AbortSignal} round
   * @returns {Promise<Paged<Item>>}
   */
  async function load(round) {
    const { q, sort } = here().query;
    const order = sort && { sort: sort.replace(/^-/, ""), sort_reverse: sort.startsWith("-") };
    /** @param {number} page */
    const getPage = (page) =>
      get(path, { ...query, ...order, search: q, page, page_size: PAGE_SIZE }, round);
    try {
      return await getPage(pageNumber());
    } catch (error) {
      if (!(error instanceof Refusal && error.kind === "page_out_of_range")) throw error;
      // The list has shrunk.
      const last = Math.max(1, (await getPage(1)).page_count);
      amend({ page: last > 1 ? last : null }, "replaceState");
      return getPage(last);
    }
  }

  /** @param {string} sort */
  function change(sort) {
    amend({ sort, page: null });
    refresh();
  }

  /** @param {Paged<Item>} answer */
  function draw({ items, filtered_count, page_count }) {
    const { q, sort } = here().query;
    pages.update(filtered_count > 0 ? plural(filtered_count, noun) : "", page_count);
    if (items.length > 0) patch(content, table(columns, items, key, { order: sort, change }));
    else patch(content, q ? empty("Nothing matches", "Try a shorter search.") : whenEmpty());
  }

  const toolbar = h("div.toolbar", searchBox(signal, "Search", refresh), tools);
  return [problem, h("section.panel", toolbar, content, pages.element)];
}
