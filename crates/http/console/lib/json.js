// Reads JSON without rounding an integer, such as an id of 64 bits in a header.

/** The part of JSON that TypeScript's library lacks. */
const exact = /** @type {JSON & {rawJSON?: (text: string) => unknown}} */ (JSON);

/**
 * An integer that a number cannot hold becomes an object that `JSON.stringify` writes as it came.
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const keepDigits = (_, value, { source = "" } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? exact.rawJSON?.(source) : value;
  return JSON.parse(text, keepDigits);
}
