import { here, href } from "../lib/address.js";
import { post } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { timeOfDay } from "../lib/format.js";
import { explain, questionQuery, reasoning } from "../ui/explanation.js";
import {
  addressField,
  areaField,
  checkField,
  nameField,
  numberField,
  textField,
} from "../ui/fields.js";
import { form } from "../ui/form.js";
import { pairsField } from "../ui/pairs-field.js";
import { heading, linkButton, muted, notice } from "../ui/parts.js";

/** @type {import("../router.js").Page} */
export function publishPage({ signal, vhost }) {
  const { query } = here();
  const result = h("div.slot");
  const fields = {
    exchange: nameField("Exchange", () => ["exchanges", vhost], {
      value: query.exchange ?? "amq.topic",
    }),
    address: addressField(query, { routing_key: "plant.7.temp", topic: "plant/7/temp" }),
    payload: areaField("Payload", { class: "mono" }),
    persistent: checkField("Persistent", true),
    retain: checkField("Retain"),
    isBase64: checkField("Base64"),
    headers: pairsField("Headers", "header", {
      known: { "x-delay": "number", "x-deduplication-header": "text" },
    }),
  };
  const properties = {
    content_type: textField("Content type"),
    message_id: textField("Message id"),
    correlation_id: textField("Correlation id"),
    reply_to: textField("Reply to"),
    expiration: textField("Time to live in ms", { type: "number", min: 0 }),
    priority: numberField("Priority", { min: 0, max: 255 }),
  };

  /** @param {import("../ui/form.js").Values<typeof fields & typeof properties>} values */
  async function publish({
    exchange,
    address,
    payload,
    persistent,
    retain,
    isBase64,
    headers,
    ...rest
  }) {
    patch(result);
    const given = Object.entries(rest).filter(([, value]) => value !== "");
    const question = { exchange, address, headers };
    const toMap = linkButton(
      "Show on the map",
      href(["map"], { vhost, ...questionQuery(question) }),
    );
    // First, since the message itself may fill a queue, and a refusal needs explaining too.
    const why = reasoning(vhost, await explain(vhost, question, signal));
    const way = h("section.card", why, h("div.actions", toMap));
    patch(result, way);
    const { routed } = await post(["exchanges", vhost, exchange, "publish"], {
      ...address,
      payload,
      payload_encoding: isBase64 ? "base64" : "string",
      properties: {
        ...Object.fromEntries(given),
        delivery_mode: persistent ? 2 : 1,
        headers: retain ? { ...headers, "x-retain": true } : headers,
      },
    });
    const isRetained = retain && exchange !== "amq.default";
    const outcome = routed
      ? "Published and routed."
      : `Published${isRetained ? " and retained" : ""}, but it reached no queue.`;
    const time = muted(` ${timeOfDay(Date.now())}`);
    result.prepend(notice(routed ? "good" : "warn", h("strong", outcome), time));
  }

  const layout = [
    h("div.row", fields.exchange.element, fields.address.element),
    fields.payload.element,
    h("div.checks", fields.persistent.element, fields.retain.element, fields.isBase64.element),
    fields.headers.element,
    h(
      "details",
      h("summary", "Properties"),
      h(
        "div.row",
        Object.values(properties).map((it) => it.element),
      ),
    ),
  ];
  return [
    heading("Publish", "Send one message, and see the way that it takes."),
    h(
      "section.card",
      form({ fields: { ...fields, ...properties }, layout, verb: "Publish", action: publish }),
    ),
    result,
  ];
}
