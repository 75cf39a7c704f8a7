// The page, over WebSocket: it shows the readings and the alert, and commands the fan.

const PORT = Number(new URLSearchParams(location.search).get("port") ?? 15674);
const HISTORY_MAX = 60;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} status */
function showStatus(status) {
  element("status").textContent = status;
}

/** @param {Error} error */
function showError(error) {
  showStatus(error.message);
}

/** @param {number[]} history In degrees Celsius, of which the chart spans 18 to 34. */
function draw(history) {
  const points = history.map((celsius, index) => `${index * 10},${(34 - celsius) * 10}`);
  element("chart").setAttribute("points", points.join(" "));
}

async function main() {
  showStatus("connecting");
  /** @type {typeof import("../../crates/ws-json/src/warren.js")} */
  const { connect } = await import(`http://127.0.0.1:${PORT}/warren.js`);
  // It reconnects and subscribes again by itself. A real page would log in with a token.
  const warren = await connect({ user: "guest", password: "guest", onstatus: showStatus });

  /** @type {number[]} */
  let history = await warren.request({ topic: "greenhouse/history", text: "", timeout_ms: 5000 }).then(
    (reply) => reply.json,
    // Without the service, the chart starts empty.
    () => [],
  );
  draw(history);

  await warren.subscribe({ topic: "greenhouse/alert", retained: true }, ({ json }) => {
    element("alert").textContent = json?.too_hot ? "Too hot for the plants" : "";
  });

  let fanIsOn = false;
  await warren.subscribe({ topic: "greenhouse/reading" }, ({ json }) => {
    if (typeof json?.celsius !== "number") return;
    history = [...history, json.celsius].slice(-HISTORY_MAX);
    draw(history);
    element("temperature").textContent = `${json.celsius.toFixed(1)} °C`;
    // The button follows what the device reports, not what it was told.
    fanIsOn = json.fan;
    element("fan").textContent = fanIsOn ? "Turn the fan off" : "Turn the fan on";
    element("fan").removeAttribute("disabled");
  });

  element("fan").onclick = () =>
    warren
      .publish({ topic: "greenhouse/fan", text: fanIsOn ? "off" : "on" })
      .then(({ routed }) => showStatus(routed ? "online" : "the device is not listening"), showError);
}

main().catch(showError);
