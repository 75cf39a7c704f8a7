// A field for arguments, headers or a policy's keys, in which each value has a type.

import { Problem } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { parseJson } from "../lib/json.js";
import { newId, select, textInput } from "./fields.js";
import { button, iconButton } from "./parts.js";

/** @import { Table } from "../lib/types.js" */
/** @typedef {"text" | "number" | "boolean" | "JSON"} Type */

/** @type {Type[]} */
const TYPES = ["text", "number", "boolean", "JSON"];

/**
 * @param {unknown} value
 * @returns {Type}
 */
function typeOf(value) {
  const type = typeof value;
  if (type === "string") return "text";
  return type === "number" || type === "boolean" ? type : "JSON";
}

/** @type {(name: string, text: string, type: string) => unknown} */
function parse(name, text, type) {
  if (type === "text") return text;
  try {
    if (type === "JSON" || typeOf(JSON.parse(text)) === type) return parseJson(text);
  } catch {
    // It is told as a value of another type is.
  }
  const expected = { number: "a number", boolean: "true or false" }[type] ?? type;
  throw new Problem(`The value of "${name}" must be ${expected}.`);
}

/**
 * @param {string} label
 * @param {string} noun What one pair is called.
 * @param {{known?: Record<string, Type>, given?: Table}} [options] `known` names are suggested.
 * @returns {import("./fields.js").Field<Table>}
 */
export function pairsField(label, noun, { known = {}, given = {} } = {}) {
  /** @type {Set<{name: HTMLInputElement, value: HTMLInputElement, type: HTMLSelectElement}>} */
  const rows = new Set();
  const options = Object.keys(known).map((value) => h("option", { value }));
  const suggestions = h("datalist", { id: newId() }, options);
  const adder = button(`Add ${noun}`, () => addRow("", "").focus(), "small");
  const element = h("fieldset.pairs-field", h("legend", label), suggestions, adder);

  /** @type {(key: string, initial: unknown) => HTMLElement} */
  function addRow(key, initial) {
    const name = textInput({ value: key, list: suggestions.id, placeholder: "Name" });
    const text = typeof initial === "string" ? initial : JSON.stringify(initial);
    const value = textInput({
      value: text,
      placeholder: "Value",
      "aria-label": `Value of ${noun}`,
    });
    const type = select(TYPES, typeOf(initial), { "aria-label": `Type of ${noun}` });
    name.ariaLabel = `Name of ${noun}`;
    name.oninput = () => {
      if (Object.hasOwn(known, name.value)) type.value = known[name.value];
    };
    const row = { name, value, type };
    const remover = iconButton(`Remove ${noun}`, "close", () => {
      rows.delete(row);
      remover.parentElement?.remove();
      adder.focus();
    });
    rows.add(row);
    adder.before(h("div.pair", name, value, type, remover));
    return name;
  }

  function read() {
    const named = [...rows].filter(({ name }) => name.value !== "");
    return Object.fromEntries(
      named.map(({ name, value, type }) => [
        name.value,
        parse(name.value, value.value, type.value),
      ]),
    );
  }

  for (const [key, value] of Object.entries(given)) addRow(key, value);
  return { element, read };
}
