// The topics that are known: from retained messages, and from those seen going by.

/** @import { Level, Message, Tapped } from "./types.js" */

/** Bounds the memory of a page that is left open while devices make up topics. */
export const SEEN_TOPICS_MAX = 5000;

export class Topic {
  /** @type {Map<string, Topic>} */
  children = new Map();
  /** @type {Message | null} */
  retained = null;
  hasRetainedBelow = false;
  /** @type {Tapped | null} */
  lastSeen = null;
  /** Of this topic and all below it. */
  seenCount = 0;

  /**
   * @param {string} name Its last level.
   * @param {string | null} path Null for the top of the whole tree, since "" is a level too.
   */
  constructor(name, path) {
    this.name = name;
    this.path = path;
  }

  get hasChildren() {
    return this.hasRetainedBelow || this.children.size > 0;
  }

  /** @param {string} name */
  child(name) {
    const child =
      this.children.get(name) ??
      new Topic(name, this.path === null ? name : `${this.path}/${name}`);
    this.children.set(name, child);
    return child;
  }

  /** @param {Level[]} levels What is retained just below it now. */
  setRetained(levels) {
    const gone = new Set(this.children.values());
    for (const { name, message, has_children } of levels) {
      const child = this.child(name);
      gone.delete(child);
      child.retained = message;
      if (has_children) child.hasRetainedBelow = true;
      else child.setRetained([]);
    }
    for (const child of gone) {
      child.retained = null;
      child.setRetained([]);
      if (child.seenCount === 0) this.children.delete(child.name);
    }
    this.hasRetainedBelow = levels.length > 0;
  }
}

export class TopicTree {
  #seenTopics = 0;
  isFull = false;

  /** @param {string | null} path Where it starts. */
  constructor(path) {
    this.root = new Topic(path ?? "", path);
  }

  /** @param {Tapped} message Of the root's topic, or one below it. */
  see(message) {
    const names = message.topic.split("/").slice(this.root.path?.split("/").length ?? 0);
    let topic = this.root;
    for (const name of names) {
      if (!topic.children.get(name)?.seenCount) {
        this.isFull = this.#seenTopics === SEEN_TOPICS_MAX;
        if (this.isFull) return;
        this.#seenTopics += 1;
      }
      topic = topic.child(name);
      topic.seenCount += 1;
    }
    topic.lastSeen = message;
  }
}
