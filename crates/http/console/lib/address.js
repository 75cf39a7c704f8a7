// The page's address: `#/queues/%2F/jobs?tab=messages`.

import { queryString } from "./api.js";

/** @import { Query } from "./api.js" */

/** @returns {{path: string[], query: Record<string, string | undefined>}} */
export function here() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    path: path.split("/").map(decode),
    query: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/**
 * The address of a page. The chosen vhost goes along.
 * @param {string[]} path
 * @param {Query} [query]
 */
export function href(path, query) {
  const scoped = { vhost: here().query.vhost, ...query };
  return `#/${path.map(encodeURIComponent).join("/")}${queryString(scoped)}`;
}

/**
 * Opens a page at once, so that the old one makes no further call.
 * @param {string} address
 */
export function go(address) {
  history.pushState(null, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * Records the state of the open page, which stays as it is.
 * @param {Query} changes
 * @param {"pushState" | "replaceState"} [how]
 */
export function amend(changes, how = "pushState") {
  const { path, query } = here();
  const address = href(path, { ...query, ...changes });
  if (address !== location.hash) history[how](null, "", address);
}
