// A dashboard with no client library. The query string gives the `broker` URL and the `plant`.
const query = new URLSearchParams(location.search);
const plant = query.get("plant");
const socket = new WebSocket(query.get("broker"), "warren.json.v1");
const status = document.querySelector("[role=status]");

/** @param {{op: string} & Record<string, unknown>} request */
function send(request) {
  socket.send(JSON.stringify(request));
}

/** @param {{topic: string, text: string}} message */
function show(message) {
  const item = document.createElement("li");
  item.textContent = `${message.topic}: ${message.text}`;
  document.querySelector("ul").append(item);
}

socket.onopen = () => {
  send({ op: "connect", user: "guest", password: "guest" });
  send({ op: "subscribe", id: "temps", topic: `${plant}/+/temp` });
};

socket.onmessage = ({ data }) => {
  const event = JSON.parse(data);
  if (event.op === "message") show(event);
  else status.textContent = event.op === "ok" ? "subscribed" : data;
};

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  send({ op: "publish", topic: `${plant}/command`, json: { command: event.target.elements.command.value } });
};
