// A form that runs an action, once at a time, and shows why it failed.

import { h, patch } from "../lib/dom.js";
import { failure } from "./live.js";

/** @import { Child } from "../lib/dom.js" */
/** @typedef {Record<string, import("./fields.js").Field<unknown>>} Fields */
/**
 * @template {Fields} Given
 * @typedef {{[Name in keyof Given]: ReturnType<Given[Name]["read"]>}} Values
 */

/**
 * @template {Fields} Given
 * @param {object} options
 * @param {Given} options.fields
 * @param {string} options.verb The label of the button.
 * @param {(values: Values<Given>) => unknown} options.action
 * @param {Child} [options.layout] The elements of the fields, if they are not just in a row.
 * @param {Child} [options.buttons] Further ones.
 * @param {"inline" | "destructive"} [options.look]
 */
export function form({ fields, verb, action, layout, buttons, look }) {
  const problem = h("div.slot");
  const submitter = h("button.button.primary", { class: look === "destructive" && "danger" }, verb);

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (submitter.ariaDisabled) return;
    submitter.ariaDisabled = "true";
    patch(problem);
    try {
      const values = Object.entries(fields).map(([name, field]) => [name, field.read()]);
      await action(Object.fromEntries(values));
    } catch (error) {
      const isGivenUp = error instanceof DOMException && error.name === "AbortError";
      if (!isGivenUp) patch(problem, failure(error));
    } finally {
      submitter.ariaDisabled = null;
    }
  }

  const body = layout ?? Object.values(fields).map((field) => field.element);
  return h("form", { class: look, onsubmit }, body, problem, h("div.actions", submitter, buttons));
}
