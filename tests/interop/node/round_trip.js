// Sends a reading from MQTT.js to amqplib and a command back, and prints what each received.
// Usage: node round_trip.js AMQP_URL MQTT_URL MQTT_PROTOCOL_LEVEL PLANT
import { once } from "node:events";
import amqplib from "amqplib";
import mqtt from "mqtt";

const [amqpUrl, mqttUrl, level, plant] = process.argv.slice(2);

const device = await mqtt.connectAsync(mqttUrl, {
  protocolVersion: Number(level),
  username: "guest",
  password: "guest",
  reconnectPeriod: 0,
});
await device.subscribeAsync(`${plant}/command`, { qos: 1 });
const commanded = once(device, "message");

const service = await amqplib.connect(amqpUrl);
const channel = await service.createConfirmChannel();
const { queue } = await channel.assertQueue("", { exclusive: true });
await channel.bindQueue(queue, "amq.topic", `${plant}.*.temp`);

await device.publishAsync(`${plant}/7/temp`, "21.5", { qos: 1 });
const reading = await new Promise((resolve) => channel.consume(queue, resolve));
channel.ack(reading);
channel.publish("amq.topic", `${plant}.command`, Buffer.from("cool"), { persistent: true });
await channel.waitForConfirms();
const [topic, command] = await commanded;

await service.close();
await device.endAsync();
console.log(JSON.stringify({ [reading.fields.routingKey]: `${reading.content}`, [topic]: `${command}` }));
