// Shows the page that the address names.

import { mayUse, usualVhost } from "./lib/account.js";
import { here, href } from "./lib/address.js";
import { Refusal, Unreachable, brokerEvents } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { legible } from "./lib/format.js";
import { currentSection, isOffered } from "./sections.js";
import { closeDialogs } from "./ui/dialog.js";
import { failure } from "./ui/live.js";
import { foreign, heading, linkButton } from "./ui/parts.js";

/** @import { Child } from "./lib/dom.js" */
/**
 * @typedef {object} Visit
 * @property {AbortSignal} signal Aborted when the user leaves the page.
 * @property {string[]} names The address's path after the section.
 * @property {string} vhost For a page that is about one vhost.
 */
/** @typedef {(visit: Visit) => Child | Promise<Child>} Page */

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
export function router(main, signal) {
  let visit = new AbortController();
  let shownPath = "";

  async function show() {
    visit.abort();
    const own = (visit = new AbortController()).signal;
    const { path } = here();
    closeDialogs();
    // The old page stays until the new one is ready, but must not act on the new address.
    main.inert = true;
    const content = await open(own).catch((error) => {
      if (own.aborted) return null;
      if (error instanceof Unreachable) {
        brokerEvents.addEventListener("reachable", show, { signal: own });
      }
      return failed(error);
    });
    if (own.aborted) return;
    main.inert = false;
    main.replaceChildren(h("div.page", content));
    const titles = [path.length > 1 && path.at(-1), currentSection()?.title, "Warren"];
    document.title = legible(titles.filter(Boolean).join(" · "));
    placeFocus(main, String(path) === shownPath);
    shownPath = String(path);
  }

  addEventListener("hashchange", show, { signal });
  signal.addEventListener("abort", () => visit.abort());
  show();
}

/**
 * @param {HTMLElement} main
 * @param {boolean} isSamePage
 */
function placeFocus(main, isSamePage) {
  if (!isSamePage) scrollTo(0, 0);
  // Arrow keys go through the vhosts one by one, and each opens a page.
  if (document.activeElement?.matches("select")) return;
  const tab = isSamePage && main.querySelector(".tabs [aria-current=true]");
  const target = tab || main.querySelector("h1");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Child>}
 */
async function open(signal) {
  const { path, query } = here();
  const section = currentSection();
  const page = section?.pages[path.length - 1];
  if (!section || !page) return deadEnd("No such page", "The address may be mistyped.");
  if (!isOffered(section)) {
    return deadEnd(
      "Not for this login",
      `It needs ${section.tags ? `the tag ${section.tags.join(" or ")}` : "a permission in a virtual host"}.`,
    );
  }
  const vhost = query.vhost ?? usualVhost() ?? "";
  if (section.scope === "one" && (!vhost || (section.handlesMessages && !mayUse(vhost)))) {
    return deadEnd(section.title, [
      "Ask an administrator for a permission in ",
      vhost ? foreign(vhost) : "a virtual host",
      ".",
    ]);
  }
  return page({ signal, names: path.slice(1), vhost });
}

/** @type {(title: string, advice: Child) => Child} */
const deadEnd = (title, advice) =>
  heading(title, advice, linkButton("Go to the overview", href([""])));

/** @param {unknown} error */
function failed(error) {
  const { path } = here();
  const back = linkButton("Back to the list", href(path.slice(0, 1)));
  if (error instanceof Refusal && error.status === 404) {
    return heading(
      "Not found",
      [foreign(path[path.length - 1]), " does not exist, or no longer."],
      back,
    );
  }
  return [heading("This page cannot be shown", null, path.length > 1 && back), failure(error)];
}
