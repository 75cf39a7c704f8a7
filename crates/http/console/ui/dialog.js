// Dialogs over the page, and the short word that an action has succeeded.

import { h } from "../lib/dom.js";
import { refreshAll, withoutPolls } from "../lib/poll.js";
import { newId } from "./fields.js";
import { form } from "./form.js";
import { icon } from "./icons.js";
import { button, iconButton } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Fields, Values } from "./form.js" */

const TOAST_MS = 5000;

/** It is always in the page, since a screen reader tells only of changes to what it knows. */
export const toasts = h("div.toasts", { role: "status" });

/** @param {Child[]} text */
export function toast(...text) {
  const element = toasts.appendChild(h("div.toast", icon("check"), h("span", text)));
  setTimeout(() => element.remove(), TOAST_MS);
}

/**
 * @param {Child} title
 * @param {Child} content
 * @param {"drawer"} [look]
 */
export function openDialog(title, content, look) {
  const id = newId();
  const header = h(
    "header",
    h("h2", { id }, title),
    iconButton("Close", "close", () => dialog.close()),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { class: look, "aria-labelledby": id }, header, content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

/**
 * A form in a dialog, which closes once the action has succeeded.
 * @template {Fields} Given
 * @param {object} options
 * @param {Child} options.title
 * @param {Child} [options.about]
 * @param {Given} options.fields
 * @param {string} options.verb
 * @param {(values: Values<Given>, signal: AbortSignal) => Promise<unknown>} options.action
 *   The signal is aborted when the dialog closes.
 * @param {"destructive"} [options.look]
 */
export function ask({ title, about, fields, verb, action, look }) {
  const open = new AbortController();
  const cancel = button("Cancel", () => dialog.close());
  /** @param {Values<Given>} values */
  async function act(values) {
    await action(values, open.signal);
    dialog.close();
    // What opened it may be about to go with its row, which would leave the focus nowhere.
    const section = document.activeElement?.closest("tr")?.closest("section");
    if (section && look === "destructive") Object.assign(section, { tabIndex: -1 }).focus();
    refreshAll();
  }
  const body = form({ fields, verb, look, action: act, buttons: cancel });
  const dialog = openDialog(title, [about && h("div.about", about), body]);
  dialog.addEventListener("close", () => open.abort());
  // Enter alone must not destroy anything.
  const first = look === "destructive" ? cancel : body.querySelector("input, select, textarea");
  if (first instanceof HTMLElement) first.focus();
}

/**
 * Asks before something that cannot be undone.
 * @param {object} options
 * @param {string} options.verb
 * @param {Child} options.subject
 * @param {Child} options.consequence
 * @param {() => Promise<unknown>} options.action
 */
export function confirm({ verb, subject, consequence, action }) {
  const title = [`${verb} `, subject, "?"];
  ask({
    title,
    about: consequence,
    fields: {},
    verb,
    look: "destructive",
    action: () => withoutPolls(action),
  });
}
