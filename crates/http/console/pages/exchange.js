import { mayUse } from "../lib/account.js";
import { go, href } from "../lib/address.js";
import { get, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exchangeLabel } from "../lib/format.js";
import { chart, rateSeries, sampling } from "../ui/chart.js";
import { confirm, toast } from "../ui/dialog.js";
import { vhostLink } from "../ui/links.js";
import { live } from "../ui/live.js";
import {
  button,
  card,
  facts,
  figure,
  foreign,
  heading,
  linkButton,
  pairs,
  tabs,
} from "../ui/parts.js";
import { bindingsFromExchange, bindingsToExchange } from "./bindings.js";
import { delayedList } from "./delayed.js";
import { exchangeFeatures } from "./exchanges.js";
import { retainedList } from "./retained.js";

/** @import { Exchange } from "../lib/types.js" */

/** @type {import("../router.js").Page} */
export async function exchangePage({ signal, names: [vhost, segment] }) {
  const path = ["exchanges", vhost, segment];
  /** @type {Exchange} */
  const exchange = await get(path, {}, signal);
  const { name, type, may } = exchange;
  const [isDefault, isBuiltIn] = [name === "", segment.startsWith("amq.")];
  const delays = type === "x-delayed-message" || name === "amq.topic";
  /** @type {(label: string, section: string) => HTMLElement} */
  const tool = (label, section) => linkButton(label, href([section], { vhost, exchange: segment }));
  return [
    heading(
      foreign(exchangeLabel(name)),
      ["Exchange in ", vhostLink(vhost), " ", exchangeFeatures(exchange)],
      mayUse(vhost) && tool("Explain", "map"),
      may.read && tool("Tap", "tap"),
      may.write && !exchange.internal && tool("Publish", "publish"),
      may.configure && !isBuiltIn && button("Delete", () => deleteExchange(exchange), "danger"),
    ),
    live(signal, (round) => get(path, sampling(), round), activity),
    tabs([
      { id: "bindings", label: "Bindings", show: () => bindingsFromExchange(signal, exchange) },
      !isDefault && {
        id: "sources",
        label: "Sources",
        show: () => bindingsToExchange(signal, exchange),
      },
      may.read &&
        !isDefault && {
          id: "retained",
          label: "Retained",
          show: () => retainedList(signal, exchange),
        },
      may.read &&
        delays && { id: "delayed", label: "Delayed", show: () => delayedList(signal, exchange) },
    ]),
  ];
}

/** @param {Exchange} exchange */
function activity(exchange) {
  const rates = [
    rateSeries("In", "first", exchange.message_stats?.publish_in_details),
    rateSeries("Out", "second", exchange.message_stats?.publish_out_details),
  ];
  const settings = facts([
    ["Type", exchange.type],
    ["Arguments", pairs(exchange.arguments)],
    ["Retained messages", figure(exchange.retained)],
    ["Delayed messages", figure(exchange.delayed)],
  ]);
  return h("div.columns", chart("Rates", rates), card("Details", settings));
}

/** @param {Exchange} exchange */
function deleteExchange({ vhost, name }) {
  confirm({
    verb: "Delete",
    subject: foreign(name),
    consequence: "Its bindings go with it, and so do its retained and delayed messages.",
    async action() {
      await remove(["exchanges", vhost, name]);
      go(href(["exchanges"]));
      toast("Deleted ", foreign(name));
    },
  });
}
