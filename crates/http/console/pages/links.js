import { account, hasTag, mayUse } from "../lib/account.js";
import { href } from "../lib/address.js";
import { Problem, post, put, putNew, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exchangeLabel } from "../lib/format.js";
import { ask, confirm, toast } from "../ui/dialog.js";
import { areaField, fixedField, textField, vhostField } from "../ui/fields.js";
import { inScope, pagedList, vhostColumn } from "../ui/list.js";
import { addButton, badge, button, code, empty, figure, foreign } from "../ui/parts.js";
import { heading, muted, pairs, rateOf, tabs, when } from "../ui/parts.js";

/** @import { Link, LinkEnd, Parameter } from "../lib/types.js" */
/**
 * @typedef {object} Kind
 * @property {string} component
 * @property {string} noun
 * @property {string} about
 * @property {unknown} example
 */

/** @type {Record<Link["state"], import("../ui/parts.js").Tone>} */
const TONES = { running: "good", starting: "plain", blocked: "warn", down: "bad" };

/** @type {Kind[]} */
const KINDS = [
  {
    component: "shovel",
    noun: "shovel",
    about: "It moves messages from a queue or an exchange to another. amqp:// is this broker.",
    example: {
      "src-uri": "amqp://USER:PASSWORD@HOST",
      "src-queue": "orders",
      "dest-uri": "amqp://",
      "dest-queue": "orders",
    },
  },
  {
    component: "mqtt-bridge",
    noun: "bridge",
    about: "It carries MQTT topics to and from another broker, and keeps them while that is away.",
    example: {
      uri: "mqtts://USER:PASSWORD@HOST",
      topics: [{ filter: "plant/#", direction: "out", "remote-prefix": "site-1/" }],
    },
  },
  {
    component: "federation-upstream",
    noun: "upstream",
    about: "Exchanges and queues get its messages once a policy names it as federation-upstream.",
    example: { uri: "amqp://USER:PASSWORD@HOST", "max-hops": 1 },
  },
  {
    component: "federation-upstream-set",
    noun: "upstream set",
    about: "A policy names several upstreams at once as federation-upstream-set.",
    example: [{ upstream: "north" }, { upstream: "south" }],
  },
];

/** @param {string} vhost */
const mayDefine = (vhost) => hasTag("administrator") || (hasTag("policymaker") && mayUse(vhost));

/** @type {import("../router.js").Page} */
export function linksPage({ signal }) {
  const ofKinds = KINDS.map((kind) => ({
    id: kind.component,
    label: `${kind.noun[0].toUpperCase()}${kind.noun.slice(1)}s`,
    show: () => definitionList(signal, kind),
  }));
  return [
    heading("Links", "Federation, shovels and MQTT bridges to other brokers."),
    tabs([
      { id: "state", label: "State", show: () => linkList(signal) },
      ...(hasTag("policymaker") ? ofKinds : []),
    ]),
  ];
}

/** @param {AbortSignal} signal */
function linkList(signal) {
  /** @type {(link: Link, own: import("../lib/dom.js").Child, inward: typeof own) => typeof own} */
  const bothWays = ({ kind }, own, inward) =>
    kind === "bridge" ? [h("div", own, muted(" out")), h("div", inward, muted(" in"))] : own;
  /** @type {import("../ui/table.js").Columns<Link>} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => [h("div", foreign(it.name)), muted(kindOf(it))] },
    vhostColumn(),
    { title: "State", sort: "state", cell: (it) => badge(it.state, TONES[it.state]) },
    { title: "Route", wide: true, minor: true, cell: route },
    account.isInCluster && { title: "Node", sort: "node", minor: true, cell: (it) => foreign(it.node) },
    {
      title: "Messages",
      sort: "forwarded",
      numeric: true,
      minor: true,
      cell: (it) => bothWays(it, figure(it.forwarded), figure(it.received)),
    },
    {
      title: "Rate",
      sort: "forwarded_rate",
      numeric: true,
      minor: true,
      cell: (it) =>
        bothWays(it, rateOf({ rate: it.forwarded_rate }), rateOf({ rate: it.received_rate })),
    },
    { title: "", cell: (it) => mayDefine(it.vhost) && button("Restart", () => restart(it), "small") },
  ];
  const advice = hasTag("policymaker")
    ? ["Start with ", h("a", { href: href(["links"], { tab: "shovel" }) }, "a shovel"), "."]
    : "Ask an administrator for one.";
  return pagedList(signal, {
    path: inScope("links"),
    noun: "link",
    columns,
    key: (it) => it.id,
    whenEmpty: () => empty("No link yet", advice),
  });
}

/** @param {Link} link */
function kindOf({ kind, upstream }) {
  return upstream === null ? kind : [`${kind} from `, foreign(upstream)];
}

/** @param {Link} link */
function route({ kind, source, destination, state, last_error, last_error_at }) {
  const arrow = kind === "bridge" ? " \u21c4 " : " \u2192 ";
  const error = last_error && [foreign(last_error), ", ", when(last_error_at ?? 0)];
  const isCurrent = state === "down" || state === "blocked";
  return h(
    "div.story",
    source.uri && h("div", place(source), arrow, place(destination)),
    error && h("div", isCurrent ? error : muted("Last error: ", error)),
  );
}

/** @param {LinkEnd} end */
function place({ uri, queue, exchange, key }) {
  const name = queue ?? (exchange === null ? null : exchangeLabel(exchange));
  const broker = uri === "amqp://" ? "here" : foreign(uri);
  return [name && [code(name), " "], key && [code(key), " "], muted(broker)];
}

/** @param {Link} link */
function restart({ vhost, id, name }) {
  ask({
    title: ["Restart ", foreign(name)],
    about: "It finishes what is under way, and connects anew at once.",
    fields: {},
    verb: "Restart",
    action: () => post(["links", vhost, id, "restart"]),
  });
}

/**
 * @param {AbortSignal} signal
 * @param {Kind} kind
 */
function definitionList(signal, kind) {
  /** @param {Parameter} parameter */
  const actions = (parameter) => [
    button("Edit", () => edit(kind, parameter), "small"),
    button("Delete", () => forget(parameter), "small danger"),
  ];
  /** @type {import("../ui/table.js").Columns<Parameter>} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => foreign(it.name) },
    vhostColumn(),
    { title: "Definition", wide: true, minor: true, cell: (it) => pairs(withoutLogins(it.value)) },
    { title: "", cell: actions },
  ];
  return pagedList(signal, {
    path: ["parameters", ...inScope(kind.component)],
    noun: kind.noun,
    columns,
    key: (it) => [it.vhost, it.name],
    tools: addButton(`New ${kind.noun}`, () => edit(kind)),
    whenEmpty: () => empty(`No ${kind.noun} yet`, kind.about),
  });
}

/**
 * For a screen that others may see. The form has them.
 * @param {Parameter["value"]} value
 * @returns {Parameter["value"]}
 */
function withoutLogins(value) {
  /** @type {(name: string, part: unknown) => unknown} */
  const hide = (_, part) => (typeof part === "string" ? part.replace(/\/\/.*@/s, "//") : part);
  return JSON.parse(JSON.stringify(value ?? {}), hide);
}

/**
 * @param {Kind} kind
 * @param {Parameter} [parameter]
 */
function edit({ component, noun, about, example }, parameter) {
  const value = JSON.stringify(parameter?.value ?? example, null, 2);
  ask({
    title: parameter ? ["Edit ", foreign(parameter.name)] : `New ${noun}`,
    about,
    fields: {
      vhost: parameter
        ? fixedField(parameter.vhost)
        : vhostField(account.visibleVhosts.filter(mayDefine)),
      name: parameter ? fixedField(parameter.name) : textField("Name", { required: true }),
      text: areaField("Definition", { value, rows: 12, class: "mono", hint: "JSON" }),
    },
    verb: "Save",
    async action({ vhost, name, text }) {
      const path = ["parameters", component, vhost, name];
      await (parameter ? put : putNew)(path, { value: parse(text) });
      toast("Saved ", foreign(name));
    },
  });
}

/** @param {string} text */
function parse(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Problem(`The definition is not JSON: ${error}`);
  }
}

/** @param {Parameter} parameter */
function forget({ component, vhost, name }) {
  confirm({
    verb: "Delete",
    subject: foreign(name),
    consequence: "Its links end. The queues that they made for themselves go, with their messages.",
    action: () => remove(["parameters", component, vhost, name]),
  });
}
