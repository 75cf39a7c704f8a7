// Who is logged in, and what they may see.

import { get } from "./api.js";

export const account = {
  name: "",
  /** @type {string[]} */
  tags: [],
  /** @type {string[]} */
  visibleVhosts: [],
  /** @type {string[]} Those in which it has a permission, and so can handle messages. */
  usableVhosts: [],
  isInCluster: false,
};

/** @param {AbortSignal} [signal] */
export async function loadAccount(signal) {
  /** @type {[{name: string, tags: string[], clustered?: true}, {name: string}[], string[]]} */
  const [{ name, tags, clustered }, visible, usableVhosts] = [
    await get(["whoami"], {}, signal),
    await get(["vhosts"], { columns: "name" }, signal),
    await get(["whoami", "vhosts"], {}, signal),
  ];
  Object.assign(account, { name, tags, usableVhosts, visibleVhosts: visible.map((it) => it.name) });
  account.isInCluster = clustered ?? false;
}

/** @param {"monitoring" | "policymaker" | "administrator"} tag */
export const hasTag = (tag) => account.tags.includes(tag) || account.tags.includes("administrator");

/** @param {string} vhost */
export const mayUse = (vhost) => account.usableVhosts.includes(vhost);

/** The vhost for a page that needs one, when the address names none. */
export function usualVhost() {
  const vhosts = account.usableVhosts.length > 0 ? account.usableVhosts : account.visibleVhosts;
  return vhosts.includes("/") ? "/" : vhosts.at(0);
}
