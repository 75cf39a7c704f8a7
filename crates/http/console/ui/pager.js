// Turns the pages of a list. The number is kept in the address.

import { amend, here } from "../lib/address.js";
import { h, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";

export function pageNumber() {
  const number = Number(here().query.page);
  return Number.isSafeInteger(number) && number > 0 ? number : 1;
}

/** @param {() => void} reload */
export function pager(reload) {
  let last = 1;
  const summary = h("span.muted");
  const extent = h("span.muted");
  const onchange = () => turn(Math.trunc(input.valueAsNumber) || 1);
  /** @type {HTMLInputElement} */
  const input = h("input", { type: "number", min: 1, "aria-label": "Page", onchange });
  const [previous, next] = [step("Previous", -1), step("Next", 1)];
  const controls = h("nav", { "aria-label": "Pages", hidden: true }, previous, input, extent, next);

  /** @type {(label: string, by: number) => HTMLElement} */
  function step(label, by) {
    return h(
      "button.button.small",
      { type: "button", onclick: () => turn(pageNumber() + by) },
      label,
    );
  }

  /** @param {number} wanted */
  function turn(wanted) {
    const page = Math.max(1, Math.min(wanted, last));
    input.valueAsNumber = page;
    amend({ page: page > 1 ? page : null });
    reload();
  }

  /**
   * @param {string} text
   * @param {number} pages Infinity if more follow, but nobody knows how many.
   */
  function update(text, pages) {
    const page = pageNumber();
    last = pages;
    patch(summary, text);
    patch(extent, Number.isFinite(pages) && `of ${count(pages)}`);
    if (document.activeElement !== input) input.valueAsNumber = page;
    // A button that is really disabled would drop the focus.
    previous.ariaDisabled = String(page <= 1);
    next.ariaDisabled = String(page >= pages);
    controls.hidden = page === 1 && pages <= 1;
  }

  return { element: h("footer.pager", summary, controls), update };
}
