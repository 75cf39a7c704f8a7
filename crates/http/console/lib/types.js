// What the API answers, as far as the console reads it. /api/openapi.json has all of it.

/** @typedef {Record<string, unknown>} Table */
/** @typedef {{routing_key: string} | {topic: string}} Address */
/** @typedef {{configure: boolean, write: boolean, read: boolean}} Rights */
/** @typedef {{rate: number, samples?: {sample: number, timestamp: number}[]}} Trend */
/** @typedef {Partial<Record<`${string}_details`, Trend>>} Stats */
/** @typedef {Record<string, number | undefined>} Limits */

/**
 * @template Item
 * @typedef {{items: Item[], filtered_count: number, total_count: number, page_count: number}} Paged
 */

/**
 * @typedef {{
 *   messages: number, messages_ready: number, messages_unacknowledged: number,
 *   messages_ready_details: Trend, messages_unacknowledged_details: Trend,
 * }} Lengths
 */

/**
 * @typedef {{
 *   cluster_name: string, product_version: string, alarms: ("memory" | "disk")[],
 *   object_totals: Record<"connections" | "exchanges" | "queues" | "consumers", number>,
 *   queue_totals: Lengths, message_stats: Stats,
 *   protocols: {name: string, connections: number, message_stats: Stats}[],
 *   node: string, clustered: boolean,
 *   listeners?: {node: string, protocol: string, ip_address: string, port: number}[],
 * }} Overview
 */

/**
 * @typedef {{
 *   name: string, running: boolean,
 *   uptime: number, mem_used: number, mem_limit: number, mem_resident: number | null,
 *   disk_free: number | null, disk_free_limit: number | null,
 *   fd_used: number | null, fd_total: number | null,
 * }} BrokerNode
 */

/**
 * @typedef {{
 *   name: string, address: string, state: "serving" | "joining" | "drained" | "leaving" | "down",
 *   replicas: number, leads: number, alarm: string | null, problem: string | null,
 * }} Member
 * @typedef {{
 *   name: string, leader: string | null, replicas: string[], in_sync: string[], settled: boolean,
 * }} RaftGroup
 * @typedef {{node: string, reason: string | null, nodes: Member[], groups: RaftGroup[]}} Cluster
 */

/**
 * @typedef {Lengths & {
 *   name: string, vhost: string, type: string, durable: boolean, auto_delete: boolean,
 *   exclusive: boolean, arguments: Table, policy?: string, operator_policy?: string,
 *   effective_policy_definition: Table, consumers: number, memory: number,
 *   message_bytes_ready: number, message_stats?: Stats, consumer_details: Consumer[], may: Rights,
 *   node: string, members?: string[],
 * }} Queue
 */

/**
 * @typedef {{
 *   name: string, vhost: string, type: string, durable: boolean, auto_delete: boolean,
 *   internal: boolean, arguments: Table, policy?: string, message_stats?: Stats,
 *   retained: number, delayed: number, may: Rights,
 * }} Exchange
 */

/**
 * @typedef {{
 *   source: string, destination: string, destination_type: "queue" | "exchange",
 *   routing_key: string, topic?: string, arguments: Table,
 * }} Route
 */
/** @typedef {Route & {vhost: string, properties_key: string}} Binding */

/**
 * @typedef {{
 *   consumer_tag: string, queue: {name: string, vhost: string}, ack_required: boolean,
 *   active: boolean, prefetch_count: number,
 *   channel_details: {connection_name?: string, user?: string},
 * }} Consumer
 */

/**
 * @typedef {{
 *   name: string, vhost: string, user: string, protocol: string, state: string,
 *   connected_at: number, peer_host: string, peer_port: number, ssl: boolean,
 *   ssl_protocol: string | null, ssl_cipher: string | null, peer_cert_subject: string | null,
 *   timeout: number, client_properties: Table, recv_oct: number, send_oct: number,
 *   node: string,
 * }} Connection
 */

/**
 * @typedef {{
 *   number: number, confirm: boolean, transactional: boolean, prefetch_count: number,
 *   consumer_count: number, messages_unacknowledged: number, messages_unconfirmed: number,
 * }} Channel
 */

/**
 * @typedef {{
 *   name: string, client_id: string, vhost: string, user: string, messages: number,
 *   subscriptions: number, disconnected_at: number, expires_at: number | null, has_will: boolean,
 * }} Session
 */

/**
 * @typedef {{
 *   name: string, protocol: string, peer_host: string, peer_port: number, user: string | null,
 *   vhost: string | null, client_id: string | null, connected_at: number,
 *   disconnected_at: number, expected: boolean, reason: string,
 * }} Disconnect
 */

/**
 * @typedef {{
 *   exchange: string, routing_key: string, topic: string, arrived_at: number,
 *   properties: Table & {headers?: Table}, payload: string, payload_bytes: number,
 *   payload_encoding: "string" | "base64", redelivered?: boolean, message_count?: number,
 * }} Message
 */
/** @typedef {{protocol: string, user: string, client_id: string | null, peer: string}} Sender */
/** @typedef {Message & {id: string | number, due_at: number}} Delayed */
/** @typedef {{name: string, has_children: boolean, message: Message | null}} Level */

/**
 * @typedef {Message & {
 *   event: "message", outcome: string, queues: string[], queue_count: number,
 *   sender: Sender | null,
 * }} Tapped
 */
/**
 * @typedef {Tapped | {event: "open" | "alive"} | {event: "skipped", count: number}
 *   | {event: "end", reason: string}} TapEvent
 */

/**
 * @typedef {{
 *   vhost: string, kind: string, cause: string, reason: string, exchange: string | null,
 *   routing_key: string | null, topic: string | null, queue: string | null, count: number,
 *   first_at: number, last_at: number, message: Message | null, sender: Sender | null,
 * }} Undelivered
 */

/**
 * @typedef {{
 *   redriven: number, remaining: number, skipped: {count: number, reason: string}[],
 * }} Redriven
 */

/**
 * @typedef {{text: string} & (
 *   | {kind: "exchange", exchange: string, type: string | null, outcome: string}
 *   | {kind: "binding", outcome: string} & Route
 *   | {kind: "alternate", source: string, destination: string, outcome?: undefined}
 *   | {kind: "queue", queue: string, outcome: string}
 * )} Step
 */
/**
 * @typedef {{
 *   exchange: string, queues: string[], steps: Step[], near_misses: (Route & {reason: string})[],
 *   user?: {name: string, may_publish: boolean, reason: string | null},
 * }} Explanation
 */

/**
 * @typedef {{id: string, protocol: string, user: string, name: string, connections: number}} Group
 */
/**
 * @typedef {{
 *   timestamp: number,
 *   publishers: (Group & {exchanges: {name: string, published: number}[]})[],
 *   consumers: (Group & {delivered: number, queues: string[]})[],
 *   exchanges: {name: string, type: string, alternate: string | null, published: number}[],
 *   queues: {
 *     name: string, type: string, messages: number, consumers: number, published: number,
 *     delivered: number, dead_letter_exchange: string | null,
 *     dead_letter_routing_key: string | null, client_id: string | null,
 *   }[],
 *   bindings: Route[],
 *   omitted: Record<"publishers" | "consumers" | "exchanges" | "queues" | "bindings", number>,
 * }} Picture
 */

/**
 * @typedef {{
 *   name: string, tags: string[], password_hash: string, hashing_algorithm: string | null,
 *   limits: Limits,
 * }} User
 */
/**
 * @typedef {{
 *   user: string, vhost: string, exchange?: string, configure?: string, write: string,
 *   read: string,
 * }} Permission
 */
/**
 * @typedef {Lengths & {
 *   name: string, description: string, tags: string[], default_queue_type: string,
 *   protected_from_deletion: boolean, limits: Limits, message_stats: Stats,
 * }} Vhost
 */
/**
 * @typedef {{
 *   name: string, vhost: string, pattern: string, "apply-to": string, priority: number,
 *   definition: Table,
 * }} Policy
 */

export {};

/**
 * @typedef {{
 *   uri: string, queue: string | null, exchange: string | null, key: string | null,
 * }} LinkEnd
 * @typedef {{
 *   id: string, vhost: string, kind: "exchange" | "queue" | "shovel" | "bridge", name: string,
 *   upstream: string | null, node: string, state: "starting" | "running" | "blocked" | "down",
 *   source: LinkEnd, destination: LinkEnd, forwarded: number, forwarded_rate: number,
 *   received: number, received_rate: number, last_error: string | null,
 *   last_error_at: number | null,
 * }} Link
 * @typedef {{vhost: string, component: string, name: string, value: Table}} Parameter
 */
