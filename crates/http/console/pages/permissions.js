// The permissions of one user, or in one vhost.

import { account } from "../lib/account.js";
import { put, remove } from "../lib/api.js";
import { ask, confirm, toast } from "../ui/dialog.js";
import { fixedField, nameField, textField, vhostField } from "../ui/fields.js";
import { userLink, vhostLink } from "../ui/links.js";
import { pagedList } from "../ui/list.js";
import { addButton, button, code, empty, foreign, muted, tabs } from "../ui/parts.js";

/** @import { Permission } from "../lib/types.js" */
/** @typedef {{user: string, vhost?: undefined} | {vhost: string, user?: undefined}} Owner */
/**
 * @typedef {object} Kind
 * @property {string} list
 * @property {string} noun
 * @property {("configure" | "write" | "read")[]} rights
 * @property {string} about
 * @property {string} without What holds without one.
 */

const TITLES = { configure: "Configure", write: "Write", read: "Read" };

/** @type {Kind} */
const ORDINARY = {
  list: "permissions",
  noun: "permission",
  rights: ["configure", "write", "read"],
  about: "Regular expressions for the names of queues and exchanges. An empty one allows none.",
  without: "Without one, a user cannot enter a virtual host.",
};
/** @type {Kind} */
const TOPIC = {
  list: "topic-permissions",
  noun: "topic permission",
  rights: ["write", "read"],
  about:
    "Regular expressions for keys, with dots. They may hold {username}, {vhost} and {client_id}.",
  without: "Without one, a user who may use a topic exchange may use every key.",
};

/**
 * @param {AbortSignal} signal
 * @param {Owner} owner
 */
export function permissionTabs(signal, owner) {
  return tabs([
    {
      id: "permissions",
      label: "Permissions",
      show: () => permissionList(signal, ORDINARY, owner),
    },
    { id: "topics", label: "Topic permissions", show: () => permissionList(signal, TOPIC, owner) },
  ]);
}

/**
 * @param {AbortSignal} signal
 * @param {Kind} kind
 * @param {Owner} owner
 */
function permissionList(signal, kind, owner) {
  /** @param {Permission} permission */
  const actions = (permission) => [
    button("Edit", () => grant(kind, permission), "small"),
    button("Revoke", () => revoke(kind, permission), "small danger"),
  ];
  /** @type {import("../ui/table.js").Columns<Permission>} */
  const columns = [
    owner.user === undefined
      ? { title: "User", sort: "user", cell: (it) => userLink(it.user) }
      : { title: "Virtual host", sort: "vhost", cell: (it) => vhostLink(it.vhost) },
    kind === TOPIC && { title: "Exchange", cell: (it) => foreign(it.exchange ?? "") },
    ...kind.rights.map((right) => ({
      title: TITLES[right],
      cell: (/** @type {Permission} */ it) => (it[right] ? code(it[right]) : muted("nothing")),
    })),
    { title: "", cell: actions },
  ];
  return pagedList(signal, {
    path:
      owner.user === undefined
        ? ["vhosts", owner.vhost, kind.list]
        : ["users", owner.user, kind.list],
    noun: kind.noun,
    columns,
    key: (it) => [it.vhost, it.user, it.exchange],
    tools: addButton(`Set ${kind.noun}`, () => grant(kind, owner)),
    whenEmpty: () => empty(`No ${kind.noun}s`, `${kind.without} Set one to change that.`),
  });
}

/**
 * @param {Kind} kind
 * @param {Partial<Permission>} given
 */
function grant(kind, given) {
  const asksForExchange = kind === TOPIC && given.exchange === undefined;
  /** @param {Kind["rights"][number]} right */
  const pattern = (right) =>
    kind.rights.includes(right)
      ? textField(TITLES[right], { value: given[right] ?? ".*", class: "mono" })
      : fixedField(undefined);
  ask({
    title: `Set ${kind.noun}`,
    about: kind.about,
    fields: {
      user: given.user === undefined ? nameField("User", () => ["users"]) : fixedField(given.user),
      vhost:
        given.vhost === undefined ? vhostField(account.visibleVhosts) : fixedField(given.vhost),
      exchange: asksForExchange
        ? textField("Exchange", { value: "amq.topic", required: true })
        : fixedField(given.exchange),
      configure: pattern("configure"),
      write: pattern("write"),
      read: pattern("read"),
    },
    verb: "Save",
    async action({ user, vhost, ...rights }) {
      await put([kind.list, vhost, user], rights);
      toast(`Saved the ${kind.noun} of `, foreign(user), " in ", foreign(vhost));
    },
  });
}

/** @type {(kind: Kind, permission: Permission) => void} */
function revoke({ list, noun, without }, { vhost, user, exchange }) {
  confirm({
    verb: "Revoke",
    subject: [`the ${noun} of `, foreign(user), " in ", foreign(vhost)],
    consequence: without,
    action: () =>
      remove(exchange === undefined ? [list, vhost, user] : [list, vhost, user, exchange]),
  });
}
