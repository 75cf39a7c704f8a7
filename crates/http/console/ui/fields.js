// The fields of forms. Each is an element and a way to read its value.

import { account, usualVhost } from "../lib/account.js";
import { here } from "../lib/address.js";
import { Problem, exchangeSegment, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { legible } from "../lib/format.js";
import { batched } from "../lib/poll.js";

/** @import { Attributes } from "../lib/dom.js" */
/** @import { Address, Paged } from "../lib/types.js" */
/**
 * @template Value
 * @typedef {{element: HTMLElement, read: () => Value}} Field
 */
/** @typedef {Attributes & {hint?: string}} Options All but `hint` are the control's attributes. */

const SUGGESTIONS_MAX = 20;
const TYPING_MS = 200;
const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

let idsGiven = 0;
export const newId = () => `id-${++idsGiven}`;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
function labelled(label, control, hint) {
  control.id = newId();
  const note = hint && h("small.muted", { id: newId() }, hint);
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div.field", h("label", { for: control.id }, label), control, note);
}

/** @param {Attributes} attributes */
export const textInput = (attributes) => h("input", { ...VERBATIM, ...attributes });

/**
 * @param {string[] | Record<string, string>} choices Values, or labels by value.
 * @param {string} [chosen]
 * @param {Attributes} [attributes]
 */
export function select(choices, chosen, attributes = {}) {
  const entries = Array.isArray(choices) ? choices.map((it) => [it, it]) : Object.entries(choices);
  const options = entries.map(([value, label]) =>
    h("option", { value, selected: value === chosen }, legible(label)),
  );
  return h("select", attributes, options);
}

/** @type {(label: string, options?: Options) => Field<string>} */
export function textField(label, { hint, ...attributes } = {}) {
  const input = textInput(attributes);
  return { element: labelled(label, input, hint), read: () => input.value };
}

/** @type {(label: string, options?: Options) => Field<string>} */
export function areaField(label, { hint, ...attributes } = {}) {
  const area = h("textarea", { ...VERBATIM, rows: 5, ...attributes });
  return { element: labelled(label, area, hint), read: () => area.value };
}

/** @type {(label: string, options?: Options) => Field<number | undefined>} */
export function numberField(label, options) {
  const { element, read } = textField(label, { type: "number", ...options });
  return { element, read: () => (read() === "" ? undefined : Number(read())) };
}

/** @type {(label: string, accept: string) => Field<File | undefined>} */
export function fileField(label, accept) {
  const input = h("input", { type: "file", accept, required: true });
  return { element: labelled(label, input), read: () => input.files?.[0] };
}

/** @type {(label: string, checked?: boolean) => Field<boolean>} */
export function checkField(label, checked = false) {
  const input = h("input", { type: "checkbox", checked });
  return { element: h("label.check", input, label), read: () => input.checked };
}

/** @type {(label: string, choices: string[], chosen: string[]) => Field<string[]>} */
export function checksField(label, choices, chosen) {
  const boxes = choices.map((choice) => checkField(choice, chosen.includes(choice)));
  const element = h(
    "fieldset",
    h("legend", label),
    h(
      "div.checks",
      boxes.map((it) => it.element),
    ),
  );
  return { element, read: () => choices.filter((_, index) => boxes[index].read()) };
}

/**
 * @param {string} label
 * @param {Parameters<typeof select>[0]} choices
 * @param {string} [chosen]
 * @returns {Field<string>}
 */
export function choiceField(label, choices, chosen) {
  const control = select(choices, chosen);
  return { element: labelled(label, control), read: () => control.value };
}

/**
 * A value that the form needs, and that is not the user's to change.
 * @template Value
 * @param {Value} value
 * @returns {Field<Value>}
 */
export const fixedField = (value) => ({ element: h("div", { hidden: true }), read: () => value });

export function vhostField(vhosts = account.usableVhosts) {
  if (vhosts.length === 1) return fixedField(vhosts[0]);
  return choiceField("Virtual host", vhosts, here().query.vhost ?? usualVhost());
}

/**
 * A name, with suggestions from one of the broker's lists, which may be too long to fetch whole.
 * @param {string} label
 * @param {() => string[]} listPath
 * @param {Options} [options]
 * @returns {Field<string>}
 */
export function nameField(label, listPath, options) {
  const suggestions = h("datalist", { id: newId() });
  const oninput = batched(suggest, TYPING_MS);
  const field = textField(label, {
    required: true,
    list: suggestions.id,
    oninput,
    onfocus: oninput,
    ...options,
  });

  async function suggest() {
    if (!field.element.contains(document.activeElement)) return;
    const query = { name: field.read(), columns: "name", page: 1, page_size: SUGGESTIONS_MAX };
    try {
      /** @type {Paged<{name: string}>} */
      const { items } = await get(listPath(), query);
      patch(
        suggestions,
        items.map(({ name }) => h("option", { value: exchangeSegment(name) })),
      );
    } catch (error) {
      // The name can still be typed.
      if (!(error instanceof Problem)) throw error;
    }
  }

  field.element.append(suggestions);
  return field;
}

/**
 * A routing key or an MQTT topic. It is never guessed which, since mixing them up is what people
 * come here to find out.
 * @param {{routing_key?: string, topic?: string}} given
 * @param {{routing_key: string, topic: string}} examples
 * @returns {Field<Address>}
 */
export function addressField({ routing_key, topic }, examples) {
  const kinds = { routing_key: "Routing key", topic: "MQTT topic" };
  const chosen = topic === undefined ? "routing_key" : "topic";
  const kind = select(kinds, chosen, { "aria-label": "Written as", onchange: showExample });
  const input = textInput({ value: topic ?? routing_key, class: "mono" });
  const element = labelled("Address", input);
  element.append(h("div.joined", kind, input));
  element.classList.add("address");

  function showExample() {
    input.placeholder = kind.value === "topic" ? examples.topic : examples.routing_key;
  }

  showExample();
  const read = () =>
    kind.value === "topic" ? { topic: input.value } : { routing_key: input.value };
  return { element, read };
}
