// A live table of messages that the broker gives by offset: a queue's, or an exchange's.

import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { watch } from "./live.js";
import { PAYLOAD_BYTES_MAX, messageButton } from "./message.js";
import { pageNumber, pager } from "./pager.js";
import { empty } from "./parts.js";
import { table } from "./table.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Message } from "../lib/types.js" */
/** @import { Columns } from "./table.js" */

const PAGE_SIZE = 25;

/** @type {Columns<Message>} */
export const PAYLOAD_COLUMNS = [
  { title: "Payload", wide: true, cell: (it) => messageButton(it) },
  { title: "Size", numeric: true, minor: true, cell: (it) => bytes(it.payload_bytes) },
];

/**
 * @template {Message} Item
 * @param {AbortSignal} signal
 * @param {object} list
 * @param {string[]} list.path
 * @param {import("../lib/api.js").Query} [list.query]
 * @param {Columns<Item & {position: number}>} list.columns
 * @param {(item: Item & {position: number}) => unknown} list.key
 * @param {() => Child} list.whenEmpty
 * @param {Child} list.tools
 */
export function messageList(signal, { path, query, columns, key, whenEmpty, tools }) {
  const content = h("div.slot");
  const pages = pager(() => refresh());
  const offset = () => (pageNumber() - 1) * PAGE_SIZE;
  const { element: problem, refresh } = watch(signal, load, draw);

  /**
   * Asks for one more than a page, to learn whether another follows.
   * @param {AbortSignal} round
   * @returns {Promise<Item[]>}
   */
  function load(round) {
    const range = { offset: offset(), limit: PAGE_SIZE + 1, truncate: PAYLOAD_BYTES_MAX };
    return get(path, { ...query, ...range }, round);
  }

  /** @param {Item[]} messages */
  function draw(messages) {
    const first = offset() + 1;
    if (messages.length === 0) {
      pages.update("", 1);
      patch(
        content,
        first > 1 ? empty("The list ends before this page", "Turn back.") : whenEmpty(),
      );
      return;
    }
    const rows = messages
      .slice(0, PAGE_SIZE)
      .map((it, index) => ({ ...it, position: first + index }));
    const behind =
      messages[0].message_count ?? (messages.length > PAGE_SIZE ? Infinity : rows.length - 1);
    const range = `${count(first)} to ${count(first + rows.length - 1)}`;
    const total = first + behind;
    pages.update(
      Number.isFinite(total) ? `${range} of ${count(total)}` : range,
      Math.ceil(total / PAGE_SIZE),
    );
    patch(content, table(columns, rows, key));
  }

  return [problem, h("section.panel", h("div.toolbar", tools), content, pages.element)];
}
