import { account } from "../lib/account.js";
import { go, href } from "../lib/address.js";
import { get, put, putNew, remove } from "../lib/api.js";
import { keepPassword } from "../lib/credentials.js";
import { h } from "../lib/dom.js";
import { withoutPolls } from "../lib/poll.js";
import { ask, confirm, toast } from "../ui/dialog.js";
import { checksField, textField } from "../ui/fields.js";
import { userLink } from "../ui/links.js";
import { pagedList } from "../ui/list.js";
import { live } from "../ui/live.js";
import { addButton, badge, button, empty, facts, foreign, heading, muted } from "../ui/parts.js";
import { editLimits, limitFacts } from "./limits.js";
import { permissionTabs } from "./permissions.js";

/** @import { User } from "../lib/types.js" */

const TAGS = ["management", "policymaker", "monitoring", "administrator", "impersonator"];
const SECRET = { type: "password", autocomplete: "new-password" };

/** @type {import("../router.js").Page} */
export function usersPage({ signal }) {
  /** @type {import("../ui/table.js").Columns<User>} */
  const columns = [
    { title: "Name", sort: "name", wide: true, cell: (it) => userLink(it.name) },
    { title: "Tags", sort: "tags", cell: tagsOf },
  ];
  return [
    heading(
      "Users",
      "One login works in every protocol. A tag opens the API and this console to it.",
      addButton("New user", addUser),
    ),
    pagedList(signal, {
      path: ["users"],
      query: { columns: "name,tags" },
      noun: "user",
      columns,
      key: (it) => it.name,
      whenEmpty: () => empty("No stored users", "Add one for the clients that have no token."),
    }),
  ];
}

/** @param {User} user */
const tagsOf = ({ tags }) =>
  tags.length > 0 ? tags.map((tag) => badge(foreign(tag))) : muted("none");

/** @type {import("../router.js").Page} */
export async function userPage({ signal, names: [name] }) {
  const path = ["users", name];
  /** @type {User} */
  let user = await get(path, {}, signal);
  /** @param {User} latest */
  function draw(latest) {
    user = latest;
    const password = user.password_hash ? "set" : muted("none");
    return h(
      "section.card",
      facts([
        ["Tags", tagsOf(user)],
        ["Password", password],
        ...limitFacts("user-limits", user.limits),
      ]),
    );
  }
  return [
    heading(
      foreign(name),
      "User",
      button("Edit", () => editUser(user)),
      button("Limits", () => editLimits("user-limits", user)),
      button("Delete", () => deleteUser(name), "danger"),
    ),
    live(signal, (round) => get(path, {}, round), draw),
    permissionTabs(signal, { user: name }),
  ];
}

function addUser() {
  ask({
    title: "New user",
    fields: {
      name: textField("Name", { required: true }),
      password: textField("Password", {
        ...SECRET,
        hint: "Without one, only a certificate logs it in.",
      }),
      tags: checksField("Tags", TAGS, []),
    },
    verb: "Create",
    async action({ name, ...settings }) {
      await putNew(["users", name], settings);
      go(href(["users", name]));
    },
  });
}

/** @param {User} user */
function editUser({ name, tags: oldTags }) {
  /** @type {(password: string, tags: string[]) => Promise<void>} */
  async function save(password, tags) {
    /** @type {User} */
    const { password_hash, hashing_algorithm } = await get(["users", name]);
    // A call with neither a password nor a hash would take the password away.
    await put(
      ["users", name],
      password ? { password, tags } : { password_hash, hashing_algorithm, tags },
    );
    if (password && name === account.name) keepPassword(name, password);
    toast("Saved ", foreign(name));
  }
  ask({
    title: ["Edit ", foreign(name)],
    fields: {
      password: textField("New password", {
        ...SECRET,
        hint: "Leave it empty to keep the old one.",
      }),
      tags: checksField("Tags", [...new Set([...TAGS, ...oldTags])], oldTags),
    },
    verb: "Save",
    action: ({ password, tags }) => withoutPolls(() => save(password, tags)),
  });
}

/** @param {string} name */
function deleteUser(name) {
  confirm({
    verb: "Delete",
    subject: foreign(name),
    consequence: [
      "Its permissions go with it, and its connections are closed.",
      name === account.name && " This is your own login.",
    ],
    async action() {
      await remove(["users", name]);
      go(href(["users"]));
      toast("Deleted ", foreign(name));
    },
  });
}
