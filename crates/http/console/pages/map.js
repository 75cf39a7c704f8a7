import { account, hasTag, mayUse } from "../lib/account.js";
import { amend, here } from "../lib/address.js";
import { h, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { parseJson } from "../lib/json.js";
import { MapView, legend } from "../map/view.js";
import { MapFeed } from "../map/feed.js";
import { buildGraph } from "../map/graph.js";
import { explain, questionQuery, reasoning, verdict } from "../ui/explanation.js";
import { addressField, choiceField, nameField, select, textField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { searchBox } from "../ui/list.js";
import { watch } from "../ui/live.js";
import { pairsField } from "../ui/pairs-field.js";
import { button, empty, heading, muted } from "../ui/parts.js";

/** @import { Explanation, Picture, Table } from "../lib/types.js" */

const LIMITS = { 15: "15 queues", 30: "30 queues", 100: "100 queues", 200: "200 queues" };
const USUAL_LIMIT = "30";

/** @type {import("../router.js").Page} */
export function mapPage({ signal, vhost }) {
  const feed = new MapFeed(vhost);
  const view = new MapView(signal);
  const [advice, omissions] = [h("div.slot"), h("div.slot")];
  const limit = select(LIMITS, here().query.limit ?? USUAL_LIMIT, {
    "aria-label": "Most queues to show",
  });
  /** @type {Explanation | undefined} */
  let explanation;

  /** @param {AbortSignal} round */
  function load(round) {
    return feed.next({ name: here().query.q, limit: Number(limit.value), explanation }, round);
  }

  /** @param {import("../map/feed.js").Reading} reading */
  function draw(reading) {
    const graph = buildGraph(vhost, reading, explanation);
    view.show(graph);
    patch(advice, graph.nodes.size === 0 && nothingToShow());
    patch(omissions, omitted(reading.picture));
  }

  const { element: problem, refresh } = watch(signal, load, draw);
  limit.onchange = () => {
    amend({ limit: limit.value });
    refresh();
  };
  /** @param {Explanation} [answer] */
  function light(answer) {
    explanation = answer;
    refresh();
  }

  return [
    heading(
      "Routing map",
      "The ways that messages take. Explain lights up where one would go, and sends nothing.",
      searchBox(signal, "Find queues", refresh),
      limit,
    ),
    mayUse(vhost) && explainer(signal, vhost, light),
    problem,
    h("section.panel", view.element, advice, h("footer.pager", legend(), omissions)),
  ];
}

function nothingToShow() {
  return here().query.q
    ? empty("No queue matches", "Try a shorter search.")
    : empty(
        "Nothing flows yet",
        "Create a queue and bind it, or connect a client. To see a busy map, run warren demo.",
      );
}

/** @param {Picture} picture */
function omitted(picture) {
  const parts = Object.entries(picture.omitted).filter(([, number]) => number > 0);
  const list = parts.map(
    ([what, number]) => `${count(number)} ${number === 1 ? what.slice(0, -1) : what}`,
  );
  return list.length > 0 && muted(`Not shown: ${list.join(", ")}`);
}

/**
 * @param {string | undefined} json From the address, so it may be anything.
 * @returns {Table}
 */
function headersOf(json) {
  try {
    return { ...parseJson(json ?? "{}") };
  } catch {
    return {};
  }
}

/**
 * The form that asks where a message would go, with its answer.
 * @param {AbortSignal} signal
 * @param {string} vhost
 * @param {(explanation?: Explanation) => void} light
 */
function explainer(signal, vhost, light) {
  const { query } = here();
  const answer = h("div.slot");
  const fields = {
    exchange: nameField("Exchange", () => ["exchanges", vhost], {
      value: query.exchange ?? "amq.topic",
    }),
    address: addressField(query, { routing_key: "plant.7.temp", topic: "plant/7/temp" }),
    headers: pairsField("Headers", "header", { given: headersOf(query.headers) }),
    // Only an administrator may ask about somebody else.
    user: hasTag("administrator")
      ? textField("As user", { value: query.user })
      : choiceField("As user", ["", account.name], query.user),
    client_id: textField("With client id", { value: query.client_id }),
  };
  const { exchange, address, ...further } = fields;
  const more = h(
    "div.more",
    Object.values(further).map((field) => field.element),
  );
  const toggle = button("More", () => showMore(more.hidden));
  const clear = button("Clear", () => {
    amend({
      exchange: null,
      routing_key: null,
      topic: null,
      headers: null,
      user: null,
      client_id: null,
    });
    address.element.querySelector("input")?.focus();
    show();
  });

  /** @param {boolean} isShown */
  function showMore(isShown) {
    more.hidden = !isShown;
    toggle.ariaExpanded = String(isShown);
  }

  /** @param {Explanation} [explanation] */
  function show(explanation) {
    patch(answer, explanation && [verdict(vhost, explanation), reasoning(vhost, explanation)]);
    clear.hidden = !explanation;
    light(explanation);
  }

  const controls = form({
    fields,
    layout: [exchange.element, address.element, more],
    verb: "Explain",
    buttons: [toggle, clear],
    look: "inline",
    async action(question) {
      amend(questionQuery(question));
      try {
        show(await explain(vhost, question, signal));
      } catch (error) {
        show();
        throw error;
      }
    },
  });
  clear.hidden = true;
  showMore(Boolean(query.headers || query.user));
  if ((query.routing_key ?? query.topic) !== undefined)
    controls.dispatchEvent(new SubmitEvent("submit"));
  return h("section.card", { "aria-label": "Explain" }, controls, answer);
}
