// Shows a message's body as JSON, text or bytes.

import { h } from "../lib/dom.js";
import { bytes, legible } from "../lib/format.js";

/** @import { Message } from "../lib/types.js" */

const PREVIEW_CHARACTERS = 160;
const BYTES_PER_LINE = 16;
/** Deeper JSON is indented no further, which keeps a body of brackets from filling the memory. */
const INDENTS_MAX = 20;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s"{}[\],]+/g;

/** @param {Message} message */
function bodyOf({ payload, payload_encoding }) {
  if (payload_encoding === "string") return new TextEncoder().encode(payload);
  return Uint8Array.from(atob(payload), (character) => character.charCodeAt(0));
}

/**
 * @param {Message} message
 * @returns {string | undefined} Nothing if it is binary.
 */
function textOf(message) {
  let text = message.payload;
  if (message.payload_encoding === "base64") {
    // Text comes as base64 if it was cut within a character.
    const body = bodyOf(message);
    const stream = body.length < message.payload_bytes;
    try {
      text = new TextDecoder("utf-8", { fatal: true }).decode(body, { stream });
    } catch {
      return undefined;
    }
  }
  return /(?![\t\n\r])\p{Cc}/u.test(text) ? undefined : text;
}

/** @param {Message} message */
export function preview(message) {
  if (message.payload_bytes === 0) return "(empty)";
  const text = textOf(message)?.slice(0, PREVIEW_CHARACTERS).replace(/\s+/g, " ").trim();
  return text === undefined
    ? `(binary, ${bytes(message.payload_bytes)})`
    : legible(text) || "(blank)";
}

/** @param {string} text */
function isStructured(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * Indents the text's own tokens. Writing out the parsed value would round large numbers.
 * @param {string} json
 */
function indented(json) {
  let depth = 0;
  /** @param {number} change */
  const newLine = (change) => `\n${"  ".repeat(Math.min((depth += change), INDENTS_MAX))}`;
  return (json.match(JSON_TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token.endsWith(":")) return h("span.muted", `${token} `);
    return h("span", { class: token.startsWith('"') ? "string" : "literal" }, token);
  });
}

/** @param {Uint8Array} body */
function hexDump(body) {
  const lines = [];
  for (let start = 0; start < body.length; start += BYTES_PER_LINE) {
    const line = [...body.subarray(start, start + BYTES_PER_LINE)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const characters = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(
      `${start.toString(16).padStart(4, "0")}  ${hex.padEnd(3 * BYTES_PER_LINE)} ${characters}`,
    );
  }
  return lines.join("\n");
}

/** @param {Message} message */
export function payloadView(message) {
  const [body, text] = [bodyOf(message), textOf(message)];
  const whole = bytes(message.payload_bytes);
  const size =
    body.length < message.payload_bytes ? `the first ${bytes(body.length)} of ${whole}` : whole;
  const content = text === undefined ? hexDump(body) : isStructured(text) ? indented(text) : text;
  return [
    h("h3", "Payload ", h("span.muted", size)),
    h("pre.payload", { class: text === undefined && "binary", tabindex: 0 }, content),
  ];
}
