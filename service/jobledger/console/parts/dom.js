// Builds elements, and updates them in place. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];
// The policy forbids a style attribute, and allows the same through the object model.
// `aria-disabled` marks a button whose action is under way, which a redraw knows nothing of.
const NOT_COPIED = ["style", "aria-disabled"];

export const h = (tag, props, ...children) => fill(document.createElement(tag), props, children);

export const svg = (tag, props, ...children) =>
  fill(document.createElementNS(SVG, tag), props, children);

/**
 * Makes `parent` hold `children`, and touches only what differs, so that a live page keeps its
 * focus, selection and scroll positions. A child with a `key` is matched by it. One that is
 * already in place is left alone, which lets a part of a page update itself.
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map((node) => node.key));
  const keyed = new Map();
  for (const node of [...parent.childNodes]) {
    if (node.key === undefined) continue;
    if (keys.has(node.key)) keyed.set(node.key, node);
    else node.remove();
  }
  let at = parent.firstChild;
  for (const next of wanted) {
    const alike = at?.key === undefined && at?.nodeName === next.nodeName;
    const old = next.key === undefined ? alike && at : keyed.get(next.key);
    const node = old ? update(old, next) : next;
    if (node === at) at = at.nextSibling;
    else parent.insertBefore(node, at);
  }
  while (at) {
    const extra = at;
    at = at.nextSibling;
    extra.remove();
  }
}

function update(old, next) {
  if (old === next) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return old;
  }
  const plain = (node) => node.getAttributeNames().filter((name) => !NOT_COPIED.includes(name));
  for (const name of plain(old)) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const name of plain(next)) {
    const value = next.getAttribute(name);
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.style.cssText !== next.style.cssText) old.style.cssText = next.style.cssText;
  for (const name of HANDLERS) old[name] = next[name];
  show(old, ...next.childNodes);
  return old;
}

function fill(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (absent(value)) continue;
    if (name === "key" || HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

const absent = (value) => value === null || value === undefined || value === false;

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => !absent(child) && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
