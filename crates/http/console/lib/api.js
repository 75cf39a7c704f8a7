// Calls the management API.

import { authorization } from "./credentials.js";
import { parseJson } from "./json.js";

/** @typedef {Record<string, string | number | boolean | string[] | null | undefined>} Query */
/**
 * @typedef {object} Options
 * @property {Query} [query]
 * @property {unknown} [body] Sent as JSON, unless it is a file.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/** A broker that takes longer than this to answer a look counts as gone. */
const PATIENCE_MS = 20_000;
/** What a proxy answers for a broker that is not there. */
const GATEWAY_STATUSES = [502, 504];

/** Tells of "reachable", "unreachable", and a login that has "expired". */
export const brokerEvents = new EventTarget();

/** A failure whose message is for the user. */
export class Problem extends Error {}

export class Unreachable extends Problem {
  constructor() {
    super("The broker does not answer.");
  }
}

export class Refusal extends Problem {
  /**
   * @param {number} status
   * @param {{error?: string, reason?: string}} body
   */
  constructor(status, { error, reason }) {
    const missing = "There is no vhost, exchange, queue or other thing of that name.";
    super(reason === "Not Found" ? missing : (reason ?? `The answer was ${status}.`));
    this.status = status;
    this.kind = error;
  }
}

/**
 * How the API writes an exchange's name in a path.
 * @param {string} name
 */
export const exchangeSegment = (name) => name || "amq.default";

/** @param {Query} query */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value ?? []].flat().map((it) => `${name}=${encodeURIComponent(it)}`),
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

/** @param {string} name */
function segment(name) {
  // A browser resolves these, even percent-encoded, and would send the call to another path.
  if (["", ".", ".."].includes(name)) {
    throw new Problem(`A browser cannot address the name "${name}". Use another client for it.`);
  }
  return encodeURIComponent(name);
}

/**
 * Waits for the network, and tells a lost broker from a call that was given up.
 * @template T
 * @param {Promise<T>} transfer
 */
export async function overNetwork(transfer) {
  try {
    return await transfer;
  } catch (error) {
    if (error instanceof DOMException && error.name === "AbortError") throw error;
    throw unreachable();
  }
}

function unreachable() {
  brokerEvents.dispatchEvent(new Event("unreachable"));
  return new Unreachable();
}

/**
 * Gives the response if it is a success.
 * @param {string} method
 * @param {string[]} path
 * @param {Options} [options]
 */
export async function request(method, path, { query = {}, body, headers, signal } = {}) {
  const login = authorization();
  const response = await overNetwork(
    fetch(`api/${path.map(segment).join("/")}${queryString(query)}`, {
      method,
      headers: { authorization: login, "content-type": "application/json", ...headers },
      body: body instanceof Blob ? body : JSON.stringify(body),
      credentials: "omit",
      cache: "no-store",
      signal,
    }),
  );
  if (GATEWAY_STATUSES.includes(response.status)) throw unreachable();
  brokerEvents.dispatchEvent(new Event("reachable"));
  if (response.ok) return response;

  const refusal = new Refusal(response.status, await response.json().catch(() => ({})));
  if (refusal.kind === "not_authorized" && login === authorization()) {
    brokerEvents.dispatchEvent(new Event("expired"));
  }
  throw refusal;
}

/**
 * Gives the JSON of the answer, or null if it has no body.
 * @param {string} method
 * @param {string[]} path
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function call(method, path, options) {
  const response = await request(method, path, options);
  return parseJson((await overNetwork(response.text())) || "null");
}

/**
 * @param {string[]} path
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 */
export function get(path, query, signal) {
  const patience = AbortSignal.timeout(PATIENCE_MS);
  return call("GET", path, {
    query,
    signal: signal ? AbortSignal.any([signal, patience]) : patience,
  });
}

/**
 * @param {string[]} path
 * @param {unknown} body
 */
export const put = (path, body) => call("PUT", path, { body });

/**
 * @param {string[]} path
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 */
export const post = (path, body, signal) => call("POST", path, { body, signal });

/**
 * @param {string[]} path
 * @param {Query} [query]
 */
export const remove = (path, query) => call("DELETE", path, { query });

/**
 * Like `put`, where that would replace something of the same name without a word.
 * @param {string[]} path Ends in the name, after the path of its list.
 * @param {unknown} body
 */
export async function putNew(path, body) {
  const name = path[path.length - 1];
  /** @type {{name: string}[]} */
  const alike = await get(path.slice(0, -1), { name, columns: "name" });
  if (alike.some((it) => it.name === name)) throw new Problem(`"${name}" exists already.`);
  await put(path, body);
}
