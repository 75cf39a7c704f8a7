// Builds and updates elements. A string only ever becomes a text node, so none is read as markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {{[index: number]: Child, length: number}} Children */
/** @typedef {string | number | boolean | null | undefined | ((event: any) => unknown)} Attribute */
/** @typedef {{[name: string]: Attribute}} Attributes */
/**
 * @template {string} Tag
 * @typedef {Tag extends `${infer Name}.${string}` ? ElementOf<Name>
 *   : Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : never} ElementOf
 */

/** @type {WeakMap<Element, Attributes>} */
const handlers = new WeakMap();

/**
 * Makes an element: `h("a.button", { href }, "Open")`. The attributes may be left out.
 * @template {string} Tag
 * @param {Tag} tag
 * @param {(Attributes | Child)[]} content
 * @returns {ElementOf<Tag>}
 */
export function h(tag, ...content) {
  return /** @type {ElementOf<Tag>} */ (build("http://www.w3.org/1999/xhtml", tag, content));
}

/**
 * The same for SVG.
 * @param {string} tag
 * @param {(Attributes | Child)[]} content
 */
export function svg(tag, ...content) {
  return /** @type {SVGElement} */ (build("http://www.w3.org/2000/svg", tag, content));
}

/**
 * @param {string} namespace
 * @param {string} tag
 * @param {(Attributes | Child)[]} content
 */
function build(namespace, tag, content) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElementNS(namespace, name);
  const attributes = /** @type {Attributes} */ (
    content[0]?.constructor === Object ? content.shift() : {}
  );
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      handlers.set(element, { ...handlers.get(element), [key]: value });
    } else if (key.startsWith("aria-") && typeof value === "boolean") {
      setAttribute(element, key, String(value));
    } else if (value !== false && value !== null && value !== undefined) {
      setAttribute(element, key, value === true ? "" : String(value));
    }
  }
  Object.assign(element, handlers.get(element));
  element.classList.add(...classes);
  element.append(...nodesOf(/** @type {Child[]} */ (content)));
  return element;
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {string} value
 */
function setAttribute(element, name, value) {
  // The content security policy forbids the attribute, but not the object model.
  if (name === "style") /** @type {HTMLElement} */ (element).style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child instanceof Node) return [child];
  if (child === false || child === null || child === undefined || child === "") return [];
  return [new Text(String(child))];
}

/**
 * Makes the children of `parent` like these drafts by changing only what differs, so that focus,
 * selection, scrolling and animations survive. Elements that may move need a `data-key`.
 * @param {Element} parent
 * @param {Child[]} drafts
 */
export function patch(parent, ...drafts) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const wanted = nodesOf(drafts).map((draft) => {
    const node = unused.get(identity(draft))?.shift();
    if (node) update(node, draft);
    return node ?? draft;
  });
  for (const nodes of unused.values()) nodes.forEach((node) => node.remove());

  let next = parent.firstChild;
  for (const node of wanted) {
    // A node that is moved loses focus and selection, so the others make way for it instead.
    if (node !== next && node.parentNode === parent && isInUse(node)) {
      while (node.previousSibling !== next) node.previousSibling?.remove();
      next?.remove();
      next = /** @type {ChildNode} */ (node);
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return selection?.type === "Range" && selection.containsNode(node, true);
}

/** @param {Node} node */
function isInUse(node) {
  return node.contains(document.activeElement) || isSelected(node);
}

/**
 * @param {Node} node
 * @param {Node} draft
 */
function update(node, draft) {
  if (!(node instanceof Element && draft instanceof Element)) {
    if (node.nodeValue !== draft.nodeValue && !isSelected(node)) node.nodeValue = draft.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!draft.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of draft.attributes) {
    if (node.getAttribute(name) !== value) setAttribute(node, name, value);
  }
  for (const name in handlers.get(node)) Reflect.set(node, name, null);
  handlers.set(node, handlers.get(draft) ?? {});
  Object.assign(node, handlers.get(node));
  // Once the user has picked an option, the attribute `selected` no longer moves the choice.
  const choice = draft instanceof HTMLSelectElement ? draft.value : undefined;
  patch(node, [...draft.childNodes]);
  if (node instanceof HTMLSelectElement && node.value !== choice) node.value = choice ?? "";
}
