// What is around every page: the navigation, the choice of vhost, and notices about the broker.

import { account, loadAccount, usualVhost } from "./lib/account.js";
import { go, here, href } from "./lib/address.js";
import { Refusal, brokerEvents, get } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { legible } from "./lib/format.js";
import { refreshAll } from "./lib/poll.js";
import { router } from "./router.js";
import { GROUPS, currentSection, isListed } from "./sections.js";
import { icon } from "./ui/icons.js";
import { watch } from "./ui/live.js";
import { foreign, iconButton, notice } from "./ui/parts.js";
import { switchTheme } from "./ui/theme.js";

/** @import { Overview } from "./lib/types.js" */

const CHECK_INTERVAL_MS = 5000;
const ALARMS = {
  memory: ["Memory alarm. ", "Publishers are held until consumers have taken some messages."],
  disk: ["Disk alarm. ", "Publishers are held until the data folder has more free space."],
};

/**
 * @param {AbortSignal} signal Aborted when the login ends.
 * @param {(reason?: string) => void} logOut
 */
export function shell(signal, logOut) {
  const main = h("main");
  const links = h("nav", { "aria-label": "Sections" });
  const scope = h("div.slot");
  const alarms = h("div.slot");
  const menu = iconButton("Menu", "menu", () => showMenu(menu.ariaExpanded !== "true"));
  const brand = h("div.brand", h("img", { src: "console/logo.svg", alt: "" }), "Warren", menu);
  const footer = h(
    "footer",
    h("span.name", foreign(account.name)),
    iconButton("Switch between light and dark", "theme", switchTheme),
    iconButton("Log out", "leave", () => logOut()),
  );

  /** @param {boolean} isOpen */
  function showMenu(isOpen) {
    menu.ariaExpanded = String(isOpen);
  }

  function drawNavigation() {
    patch(links, sectionLinks());
    patch(scope, vhostChoice());
  }

  function arrive() {
    showMenu(false);
    drawNavigation();
  }

  /**
   * @param {AbortSignal} round
   * @returns {Promise<Pick<Overview, "alarms">>}
   */
  async function check(round) {
    await loadAccount(round).catch((error) => {
      // The user has lost its tag.
      if (error instanceof Refusal && error.status === 401)
        brokerEvents.dispatchEvent(new Event("expired"));
      throw error;
    });
    return get(["overview"], { columns: "alarms" }, round);
  }

  /** @param {Pick<Overview, "alarms">} overview */
  function drawState(overview) {
    const texts = overview.alarms.map((alarm) => ALARMS[alarm]);
    patch(
      alarms,
      texts.map(([title, text]) => notice("bad", h("strong", title), text)),
    );
    drawNavigation();
  }

  addEventListener("hashchange", arrive, { signal });
  addEventListener("keydown", focusSearch, { signal });
  arrive();
  router(main, signal);
  const problem = watch(signal, check, drawState, CHECK_INTERVAL_MS).element;
  const skip = h(
    "button.skip",
    { onclick: () => main.querySelector("h1")?.focus() },
    "Skip to the page",
  );
  return h(
    "div.shell",
    skip,
    h("aside.sidebar", brand, scope, links, footer),
    h("div.stage", h("div.banners", outageNotice(signal), alarms, problem), main),
  );
}

function sectionLinks() {
  const current = currentSection();
  return GROUPS.map(({ title, sections }) => {
    const links = sections.filter(isListed).map((section) => {
      const attributes = {
        href: href([section.id]),
        "aria-current": section === current && "page",
      };
      return h("a", attributes, icon(section.icon), section.title);
    });
    return links.length > 0 && h("div", { "data-key": title }, title && h("h2", title), links);
  });
}

function vhostChoice() {
  const section = currentSection();
  const { vhost } = here().query;
  if (!section?.scope || (account.visibleVhosts.length < 2 && !vhost)) return null;
  const chosen = vhost ?? (section.scope === "one" ? usualVhost() : "");
  const names = new Set([
    ...(section.scope === "any" ? [""] : []),
    ...account.visibleVhosts,
    chosen ?? "",
  ]);
  const options = [...names].map((value) =>
    h("option", { value, selected: value === chosen, "data-key": value }, legible(value) || "All"),
  );
  /** @param {{target: HTMLSelectElement}} event */
  const onchange = ({ target }) => go(href([section.id], { vhost: target.value || null }));
  const control = h("select", { id: "scope", onchange }, options);
  return h("div.scope", h("label", { for: control.id }, "Virtual host"), control);
}

/** @param {AbortSignal} signal */
function outageNotice(signal) {
  const element = h("div.slot");
  function warn() {
    const text = "What you see may be out of date. The console keeps trying.";
    patch(element, notice("bad", h("strong", "The broker does not answer. "), text));
  }
  function recover() {
    if (!element.hasChildNodes()) return;
    patch(element);
    refreshAll();
  }
  brokerEvents.addEventListener("unreachable", warn, { signal });
  brokerEvents.addEventListener("reachable", recover, { signal });
  return element;
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const isTyping =
    event.target instanceof Element && event.target.matches("input, textarea, select");
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}
