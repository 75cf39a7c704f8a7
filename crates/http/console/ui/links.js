// Links to the pages of named things.

import { hasTag } from "../lib/account.js";
import { href } from "../lib/address.js";
import { exchangeSegment } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exchangeLabel, legible } from "../lib/format.js";
import { foreign } from "./parts.js";

/** @import { Query } from "../lib/api.js" */

/**
 * @param {string} address
 * @param {string} name
 */
export const link = (address, name) =>
  h("a.name", { href: address, title: legible(name) }, foreign(name));

/** @type {(vhost: string, name: string, query?: Query) => string} */
export const queueHref = (vhost, name, query) => href(["queues", vhost, name], query);

/** @type {(vhost: string, name: string, query?: Query) => string} */
export const exchangeHref = (vhost, name, query) =>
  href(["exchanges", vhost, exchangeSegment(name)], query);

/** @type {(vhost: string, name: string) => HTMLElement} */
export const queueLink = (vhost, name) => link(queueHref(vhost, name), name);

/** @type {(vhost: string, name: string) => HTMLElement} */
export const exchangeLink = (vhost, name) => link(exchangeHref(vhost, name), exchangeLabel(name));

/**
 * @param {string} vhost
 * @param {import("../lib/types.js").Route} route
 */
export function destinationLink(vhost, { destination, destination_type }) {
  return (destination_type === "queue" ? queueLink : exchangeLink)(vhost, destination);
}

/** @param {string} name */
export const userLink = (name) => link(href(["users", name]), name);

/** @param {string} name */
export function vhostLink(name) {
  return hasTag("administrator") ? link(href(["vhosts", name]), name) : foreign(name);
}
