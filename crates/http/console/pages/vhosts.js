import { go, here, href } from "../lib/address.js";
import { get, put, putNew, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, confirm, toast } from "../ui/dialog.js";
import { checkField, choiceField, fixedField, textField } from "../ui/fields.js";
import { vhostLink } from "../ui/links.js";
import { pagedList } from "../ui/list.js";
import { live } from "../ui/live.js";
import { addButton, badge, button, empty, facts, figure, flags, foreign } from "../ui/parts.js";
import { heading, linkButton, rateOf } from "../ui/parts.js";
import { editLimits, limitFacts } from "./limits.js";
import { permissionTabs } from "./permissions.js";

/** @import { Vhost } from "../lib/types.js" */

/** @type {import("../router.js").Page} */
export function vhostsPage({ signal }) {
  /** @type {import("../ui/table.js").Columns<Vhost>} */
  const columns = [
    {
      title: "Name",
      sort: "name",
      cell: (it) => [vhostLink(it.name), " ", flags({ protected: it.protected_from_deletion })],
    },
    { title: "Description", wide: true, minor: true, cell: (it) => foreign(it.description) },
    { title: "Messages", sort: "messages", numeric: true, cell: (it) => figure(it.messages) },
    {
      title: "In",
      numeric: true,
      minor: true,
      cell: (it) => rateOf(it.message_stats.publish_details),
    },
    {
      title: "Out",
      numeric: true,
      minor: true,
      cell: (it) => rateOf(it.message_stats.deliver_get_details),
    },
  ];
  return [
    heading(
      "Virtual hosts",
      "Each has its own exchanges, queues and permissions.",
      addButton("New virtual host", () => editVhost()),
    ),
    pagedList(signal, {
      path: ["vhosts"],
      noun: "virtual host",
      columns,
      key: (it) => it.name,
      whenEmpty: () => empty("No virtual hosts", "Add one called /, which clients use by default."),
    }),
  ];
}

/** @type {import("../router.js").Page} */
export async function vhostPage({ signal, names: [name] }) {
  const path = ["vhosts", name];
  /** @type {Vhost} */
  let vhost = await get(path, {}, signal);
  /** @param {Vhost} latest */
  function draw(latest) {
    vhost = latest;
    const settings = facts([
      ["Description", vhost.description && foreign(vhost.description)],
      ["Tags", vhost.tags.length > 0 && vhost.tags.map((tag) => badge(foreign(tag)))],
      ["Default queue type", vhost.default_queue_type],
      ["Protected from deletion", vhost.protected_from_deletion ? "yes" : "no"],
      ...limitFacts("vhost-limits", vhost.limits),
    ]);
    return h("section.card", settings);
  }
  return [
    heading(
      foreign(name),
      "Virtual host",
      linkButton("Show on the map", href(["map"], { vhost: name })),
      button("Edit", () => editVhost(vhost)),
      button("Limits", () => editLimits("vhost-limits", vhost)),
      button("Delete", () => deleteVhost(name), "danger"),
    ),
    live(signal, (round) => get(path, {}, round), draw),
    permissionTabs(signal, { vhost: name }),
  ];
}

/** @param {Vhost} [vhost] */
function editVhost(vhost) {
  ask({
    title: vhost ? ["Edit ", foreign(vhost.name)] : "New virtual host",
    fields: {
      name: vhost ? fixedField(vhost.name) : textField("Name", { required: true }),
      description: textField("Description", { value: vhost?.description }),
      tags: textField("Tags", { value: vhost?.tags.join(", "), hint: "With commas between them" }),
      default_queue_type: choiceField(
        "Default queue type",
        ["classic", "quorum", "stream"],
        vhost?.default_queue_type,
      ),
      protected_from_deletion: checkField(
        "Protected from deletion",
        vhost?.protected_from_deletion,
      ),
    },
    verb: vhost ? "Save" : "Create",
    async action({ name, ...settings }) {
      await (vhost ? put : putNew)(["vhosts", name], settings);
      if (vhost) toast("Saved ", foreign(name));
      else go(href(["vhosts", name]));
    },
  });
}

/** @param {string} name */
function deleteVhost(name) {
  confirm({
    verb: "Delete",
    subject: foreign(name),
    consequence: "All that is in it is lost, and its connections are closed.",
    async action() {
      await remove(["vhosts", name]);
      go(href(["vhosts"], here().query.vhost === name ? { vhost: null } : {}));
      toast("Deleted ", foreign(name));
    },
  });
}
