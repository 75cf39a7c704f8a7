import { account, hasTag, mayUse } from "../lib/account.js";
import { put, putNew, remove } from "../lib/api.js";
import { ask, confirm, toast } from "../ui/dialog.js";
import { choiceField, fixedField, numberField, textField, vhostField } from "../ui/fields.js";
import { inScope, pagedList, vhostColumn } from "../ui/list.js";
import { pairsField } from "../ui/pairs-field.js";
import { addButton, button, code, empty, foreign, heading, pairs, tabs } from "../ui/parts.js";
import { QUEUE_SETTINGS } from "./queues.js";

/** @import { Policy } from "../lib/types.js" */
/** @typedef {{list: string, noun: string, mayChange: (vhost: string) => boolean}} Kind */

const TARGETS = ["queues", "exchanges", "all", "classic_queues", "quorum_queues", "streams"];

/** @type {Kind} */
const ORDINARY = {
  list: "policies",
  noun: "policy",
  mayChange: (vhost) => hasTag("administrator") || (hasTag("policymaker") && mayUse(vhost)),
};
/** @type {Kind} */
const OPERATOR = {
  list: "operator-policies",
  noun: "operator policy",
  mayChange: () => hasTag("administrator"),
};

/** @type {import("../router.js").Page} */
export function policiesPage({ signal }) {
  return [
    heading(
      "Policies",
      "Limits and dead-lettering for the queues and exchanges whose names match, changed at once.",
    ),
    tabs([
      { id: "ordinary", label: "Policies", show: () => policyList(signal, ORDINARY) },
      { id: "operator", label: "Operator policies", show: () => policyList(signal, OPERATOR) },
    ]),
  ];
}

/**
 * @param {AbortSignal} signal
 * @param {Kind} kind
 */
function policyList(signal, kind) {
  /** @param {Policy} policy */
  const actions = (policy) => [
    button("Edit", () => editPolicy(kind, policy), "small"),
    button("Delete", () => deletePolicy(kind, policy), "small danger"),
  ];
  /** @type {import("../ui/table.js").Columns<Policy>} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => foreign(it.name) },
    vhostColumn(),
    { title: "Pattern", minor: true, cell: (it) => code(it.pattern) },
    { title: "Applies to", sort: "apply-to", minor: true, cell: (it) => it["apply-to"] },
    { title: "Definition", wide: true, minor: true, cell: (it) => pairs(it.definition) },
    { title: "Priority", sort: "priority", numeric: true, minor: true, cell: (it) => it.priority },
    { title: "", cell: (it) => kind.mayChange(it.vhost) && actions(it) },
  ];
  const mayAdd = account.visibleVhosts.some(kind.mayChange);
  const advice = mayAdd
    ? "Add one to bound many queues at once, such as all that match ^mqtt-subscription-."
    : "Ask an administrator for one.";
  return pagedList(signal, {
    path: inScope(kind.list),
    noun: kind.noun,
    columns,
    key: (it) => [it.vhost, it.name],
    tools: mayAdd && addButton(`New ${kind.noun}`, () => editPolicy(kind)),
    whenEmpty: () => empty(`No ${kind.noun} yet`, advice),
  });
}

/**
 * @param {Kind} kind
 * @param {Policy} [policy]
 */
function editPolicy({ list, noun, mayChange }, policy) {
  ask({
    title: policy ? ["Edit ", foreign(policy.name)] : `New ${noun}`,
    fields: {
      vhost: policy
        ? fixedField(policy.vhost)
        : vhostField(account.visibleVhosts.filter(mayChange)),
      name: policy ? fixedField(policy.name) : textField("Name", { required: true }),
      pattern: textField("Pattern", {
        value: policy?.pattern,
        class: "mono",
        hint: "A regular expression",
      }),
      "apply-to": choiceField("Applies to", TARGETS, policy?.["apply-to"]),
      priority: numberField("Priority", {
        value: policy?.priority ?? 0,
        hint: "Of those that match, only the highest applies.",
      }),
      definition: pairsField("Definition", "key", {
        known: {
          ...QUEUE_SETTINGS,
          "alternate-exchange": "text",
          "federation-upstream": "text",
          "federation-upstream-set": "text",
        },
        given: policy?.definition ?? { "": "" },
      }),
    },
    verb: "Save",
    async action({ vhost, name, ...settings }) {
      await (policy ? put : putNew)([list, vhost, name], settings);
      toast("Saved ", foreign(name));
    },
  });
}

/** @type {(kind: Kind, policy: Policy) => void} */
function deletePolicy({ list }, { vhost, name }) {
  confirm({
    verb: "Delete",
    subject: foreign(name),
    consequence: "What it applies to falls to the next policy that matches, if there is one.",
    action: () => remove([list, vhost, name]),
  });
}
