// Every page of the console, and who is offered it.

import { account, hasTag } from "./lib/account.js";
import { here } from "./lib/address.js";
import { clusterPage } from "./pages/cluster.js";
import { connectionPage, connectionsPage } from "./pages/connections.js";
import { definitionsPage } from "./pages/definitions.js";
import { disconnectsPage } from "./pages/disconnects.js";
import { exchangePage } from "./pages/exchange.js";
import { exchangesPage } from "./pages/exchanges.js";
import { linksPage } from "./pages/links.js";
import { mapPage } from "./pages/map.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { publishPage } from "./pages/publish.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { sessionsPage } from "./pages/sessions.js";
import { tapPage } from "./pages/tap.js";
import { topicsPage } from "./pages/topics.js";
import { undeliveredPage } from "./pages/undelivered.js";
import { userPage, usersPage } from "./pages/users.js";
import { vhostPage, vhostsPage } from "./pages/vhosts.js";

/**
 * @typedef {object} Section
 * @property {string} id The first segment of its addresses.
 * @property {string} title
 * @property {import("./ui/icons.js").IconName} icon
 * @property {Record<number, import("./router.js").Page>} pages By how many names follow the id.
 * @property {"one" | "any"} [scope] Whether it is about one vhost, or can also show all.
 * @property {boolean} [handlesMessages] So it needs a permission in the vhost.
 * @property {("administrator" | "monitoring" | "policymaker")[]} [tags] It needs one of them.
 * @property {boolean} [needsCluster]
 */

/** @type {Partial<Section>} */
const FOR_MESSAGES = { scope: "one", handlesMessages: true };
/** @type {Partial<Section>} */
const FOR_LISTS = { scope: "any" };
/** @type {Partial<Section>} */
const FOR_ADMINS = { tags: ["administrator"] };
/** @type {Partial<Section>} */
const FOR_CLUSTERS = { tags: ["monitoring"], needsCluster: true };
/** @type {Partial<Section>} */
const FOR_LINKS = { scope: "any", tags: ["monitoring", "policymaker"] };

/**
 * @param {string} id
 * @param {string} title
 * @param {Section["icon"]} icon
 * @param {Section["pages"]} pages
 * @param {Partial<Section>} [traits]
 * @returns {Section}
 */
const section = (id, title, icon, pages, traits) => ({ id, title, icon, pages, ...traits });

export const GROUPS = [
  {
    title: "",
    sections: [
      section("", "Overview", "overview", { 0: overviewPage }),
      section("map", "Routing map", "map", { 0: mapPage }, { scope: "one" }),
      section("queues", "Queues", "queue", { 0: queuesPage, 2: queuePage }, FOR_LISTS),
      section(
        "exchanges",
        "Exchanges",
        "exchange",
        { 0: exchangesPage, 2: exchangePage },
        FOR_LISTS,
      ),
    ],
  },
  {
    title: "Messages",
    sections: [
      section("topics", "Topics", "topics", { 0: topicsPage }, FOR_MESSAGES),
      section("tap", "Tap", "tap", { 0: tapPage }, FOR_MESSAGES),
      section("publish", "Publish", "publish", { 0: publishPage }, FOR_MESSAGES),
      section("undelivered", "Undelivered", "warning", { 0: undeliveredPage }, FOR_LISTS),
    ],
  },
  {
    title: "Clients",
    sections: [
      section(
        "connections",
        "Connections",
        "connection",
        { 0: connectionsPage, 1: connectionPage },
        FOR_LISTS,
      ),
      section("sessions", "Offline sessions", "session", { 0: sessionsPage }, FOR_LISTS),
      section("disconnects", "Disconnects", "leave", { 0: disconnectsPage }, FOR_LISTS),
      section("links", "Links", "link", { 0: linksPage }, FOR_LINKS),
    ],
  },
  {
    title: "Settings",
    sections: [
      section("policies", "Policies", "policy", { 0: policiesPage }, FOR_LISTS),
      section("users", "Users", "user", { 0: usersPage, 1: userPage }, FOR_ADMINS),
      section("vhosts", "Virtual hosts", "vhost", { 0: vhostsPage, 1: vhostPage }, FOR_ADMINS),
      section("cluster", "Cluster", "cluster", { 0: clusterPage }, FOR_CLUSTERS),
      section("definitions", "Definitions", "file", { 0: definitionsPage }, FOR_ADMINS),
    ],
  },
];

export function currentSection() {
  const [id] = here().path;
  return GROUPS.flatMap((group) => group.sections).find((it) => it.id === id);
}

/** @param {Section} section */
export const isListed = (section) => isOffered(section) && (!section.needsCluster || account.isInCluster);

/** @param {Section} section */
export function isOffered({ tags, handlesMessages }) {
  return (!tags || tags.some(hasTag)) && (!handlesMessages || account.usableVhosts.length > 0);
}
