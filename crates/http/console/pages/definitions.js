import { account } from "../lib/account.js";
import { overNetwork, post, request } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { confirm } from "../ui/dialog.js";
import { choiceField, fileField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { card, foreign, heading, notice } from "../ui/parts.js";

/** Time for the browser to start saving the file. */
const DOWNLOAD_MS = 60_000;

/** @param {string} vhost Empty for the whole broker. */
const pathOf = (vhost) => (vhost ? ["definitions", vhost] : ["definitions"]);

/** @param {string} label */
function extentField(label) {
  const vhosts = account.visibleVhosts.map((name) => [name, `The virtual host ${name}`]);
  return choiceField(label, Object.fromEntries([["", "The whole broker"], ...vhosts]), "");
}

/** @type {import("../router.js").Page} */
export function definitionsPage() {
  const result = h("div.slot");

  /** @param {{vhost: string, file: File | undefined}} values */
  function askToImport({ vhost, file }) {
    confirm({
      verb: "Import",
      subject: foreign(file?.name ?? ""),
      consequence: "Users, permissions and policies of the same names are replaced.",
      async action() {
        patch(result);
        /** @type {string[]} */
        const warnings = (await post(pathOf(vhost), file))?.warnings ?? [];
        const lines = warnings.map((warning) => h("div", foreign(warning)));
        patch(result, notice(lines.length > 0 ? "warn" : "good", h("strong", "Imported."), lines));
      },
    });
  }

  const exporter = form({
    fields: { vhost: extentField("Export from") },
    verb: "Download",
    action: download,
  });
  const importer = form({
    fields: {
      vhost: extentField("Import into"),
      file: fileField("File", ".json,application/json"),
    },
    verb: "Import",
    action: askToImport,
  });
  return [
    heading("Definitions", "Everything but the messages, as one file in RabbitMQ's format."),
    result,
    h(
      "div.columns",
      card(
        "Export",
        h("p.muted", "The whole broker's file holds the hashes of passwords."),
        exporter,
      ),
      card("Import", h("p.muted", "From Warren or from RabbitMQ. Nothing is deleted."), importer),
    ),
  ];
}

/** @param {{vhost: string}} values */
async function download({ vhost }) {
  const response = await request("GET", pathOf(vhost));
  const address = URL.createObjectURL(await overNetwork(response.blob()));
  h("a", { href: address, download: "warren-definitions.json" }).click();
  setTimeout(() => URL.revokeObjectURL(address), DOWNLOAD_MS);
}
