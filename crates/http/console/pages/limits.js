// The limits of a user or a vhost.

import { put } from "../lib/api.js";
import { count } from "../lib/format.js";
import { ask, toast } from "../ui/dialog.js";
import { numberField } from "../ui/fields.js";
import { foreign, muted } from "../ui/parts.js";

/** @import { Limits } from "../lib/types.js" */

const NONE = -1;
const LABELS = {
  "user-limits": { "max-connections": "Most connections", "max-channels": "Most channels" },
  "vhost-limits": { "max-connections": "Most connections", "max-queues": "Most queues" },
};

/**
 * @param {keyof typeof LABELS} list
 * @param {Limits} limits
 * @returns {[string, import("../lib/dom.js").Child][]}
 */
export function limitFacts(list, limits) {
  return Object.entries(LABELS[list]).map(([key, label]) => {
    const limit = limits[key];
    return [label, limit === undefined ? muted("no limit") : count(limit)];
  });
}

/**
 * @param {keyof typeof LABELS} list
 * @param {{name: string, limits: Limits}} owner
 */
export function editLimits(list, { name, limits }) {
  const fields = Object.entries(LABELS[list]).map(
    ([key, label]) =>
      /** @type {const} */ ([
        key,
        numberField(label, { value: limits[key], min: 0, placeholder: "No limit" }),
      ]),
  );
  ask({
    title: ["Limits of ", foreign(name)],
    fields: Object.fromEntries(fields),
    verb: "Save",
    async action(values) {
      for (const [key, value] of Object.entries(values)) {
        if (value !== limits[key]) await put([list, name, key], { value: value ?? NONE });
      }
      toast("Saved the limits of ", foreign(name));
    },
  });
}
