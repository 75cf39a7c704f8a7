const REQUESTS = {
  publish: [
    { op: "connect", user: "guest", password: "guest" },
    { op: "publish", topic: "plant/7/temp", text: "21,5 °C ☃ 🐇 \"quoted\"\n\t\\ \u0000" },
    { op: "publish", id: 1, exchange: "amq.direct", key: "orders.new", json: { n: [1, 2.5, 1e21, null], ok: true } },
    { op: "publish", id: "two", queue: "work", base64: btoa("\xff\x00\x01") },
    { op: "publish", id: 3, topic: "plant/7/door", json: null },
    { op: "publish", id: 4, topic: "plant/7/door", text: "" },
    {
      op: "publish",
      id: 5,
      queue: "work",
      text: "every property",
      headers: { text: "añ", int: -7, long: 2 ** 40, float: 1.5, bool: true, void: null, array: [1, "two"], table: { in: {} } },
      content_type: "text/plain",
      correlation_id: "call-1",
      message_id: "m-1",
      reply_to: "replies",
      priority: 3,
      ttl_ms: 60000,
      persistent: true,
      retain: false,
    },
  ],
  consume: [
    { op: "connect", id: 0, user: "guest", password: "guest", vhost: "/" },
    { op: "subscribe", id: "temps", topic: "plant/+/temp" },
    { op: "subscribe", id: 7, exchange: "amq.topic", key: "plant.#" },
    { op: "subscribe", id: "jobs", queue: "work", ack: true, prefetch: 10 },
    { op: "ack", tag: 1 },
    { op: "nack", tag: 2 },
    { op: "nack", id: 8, tag: 3, requeue: false },
    { op: "unsubscribe", subscription: "temps" },
    { op: "unsubscribe", id: 9, subscription: 7 },
    { op: "ping", id: "alive" },
  ],
};

/**
 * Sends one list of requests on a connection of its own.
 * @param {string} url
 * @param {keyof typeof REQUESTS} name
 */
globalThis.play = (url, name) => {
  const socket = new WebSocket(url);
  socket.onopen = () => {
    for (const request of REQUESTS[name]) socket.send(JSON.stringify(request));
    socket.close(1000);
  };
};
