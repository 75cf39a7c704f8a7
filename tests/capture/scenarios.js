// Connections made by the npm clients: node scenarios.js NAME PORT
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@stomp/stompjs";
import { TCPWrapper } from "@stomp/tcp-wrapper";
import amqplib from "amqplib";
import mqtt from "mqtt";

/** @param {number} port */
async function amqpFieldTypes(port) {
  const typed = (type, value) => ({ "!": type, value });
  const headers = {
    int8: typed("int8", -8),
    uint8: typed("uint8", 200),
    int16: typed("int16", -1600),
    uint16: typed("uint16", 60000),
    int32: typed("int32", -320000),
    uint32: typed("uint32", 4000000000),
    int64: typed("int64", -(2 ** 40)),
    float: typed("float", 1.5),
    double: typed("double", -2.25),
    decimal: typed("decimal", { places: 2, digits: 314 }),
    timestamp: typed("timestamp", 1700000000),
    text: "añ☃",
    bytes: Buffer.from([255, 0]),
    bool: false,
    void: null,
    array: [1, "two", [true]],
    table: { in: { side: 1 } },
  };
  const connection = await amqplib.connect(`amqp://127.0.0.1:${port}`);
  const channel = await connection.createConfirmChannel();
  const { queue } = await channel.assertQueue("", { exclusive: true, maxLength: 10 });
  await channel.prefetch(1);
  channel.sendToQueue(queue, Buffer.from("typed"), { headers, persistent: true });
  await channel.waitForConfirms();
  channel.ack(await new Promise((resolve) => channel.consume(queue, resolve)));
  await channel.close();
  await connection.close();
}

/**
 * @param {number} port
 * @param {4 | 5} protocolVersion
 */
async function mqttSession(port, protocolVersion) {
  const client = await mqtt.connectAsync(`mqtt://127.0.0.1:${port}`, {
    protocolVersion,
    clientId: "dashboard",
    username: "guest",
    password: Buffer.from([255, 0, 1]),
    will: { topic: "status/dashboard", payload: "gone", qos: 2 },
  });
  await client.subscribeAsync({ "plant/#": { qos: 2 }, "+/alarm": { qos: 0 } });
  const properties = { contentType: "application/json", userProperties: { site: ["north", "south"] } };
  for (const qos of [0, 1, 2]) await client.publishAsync("plant/7", '{"on":true}', { qos, properties });
  await sleep(200);
  await client.unsubscribeAsync("plant/#");
  await client.endAsync();
}

/** @param {number} port */
async function stompSession(port) {
  const client = new Client({
    webSocketFactory: () => new TCPWrapper("127.0.0.1", port),
    connectHeaders: { login: "guest", passcode: "guest", host: "/" },
  });
  await new Promise((resolve) => {
    client.onConnect = resolve;
    client.activate();
  });
  const destination = "/topic/chat";
  let deliver;
  const next = () => new Promise((resolve) => (deliver = resolve));
  const subscription = client.subscribe(destination, (message) => deliver(message), { ack: "client-individual" });
  client.publish({ destination, body: "¡hola ☃!", headers: { note: "a:b\r\nd\\" } });
  (await next()).nack({ requeue: "false" });
  client.publish({ destination, binaryBody: new Uint8Array([0, 255, 10, 0]) });
  const message = await next();
  const transaction = client.begin("t1");
  message.ack({ transaction: "t1" });
  client.publish({ destination: "/topic/other", body: "no length", skipContentLengthHeader: true });
  transaction.commit();
  subscription.unsubscribe();
  await client.deactivate();
}

const SCENARIOS = {
  "amqplib-field-types": amqpFieldTypes,
  "mqttjs-v3-session": (port) => mqttSession(port, 4),
  "mqttjs-v5-session": (port) => mqttSession(port, 5),
  "stompjs-1.2-session": stompSession,
};
await SCENARIOS[process.argv[2]](Number(process.argv[3]));
