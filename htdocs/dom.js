// Builds and updates elements. Text only ever becomes a text node, so it cannot be taken for markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => void)>} attributes
 *   A function listens to the event that its key names.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} tag @param {Record<string, string>} attributes @param {Node[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * Writing the same text again would drop the user's selection and wake screen readers.
 * @param {Node} node @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

let ids = 0;
export const uniqueId = () => `ballast-${++ids}`;

/**
 * Makes `children` the parent's children. Moving a node blurs it, so the others move around the focused one.
 * @param {Element} parent @param {Element[]} children
 */
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next || (child.parentNode === parent && child.contains(document.activeElement))) {
      next = child.nextElementSibling;
    } else {
      parent.insertBefore(child, next);
    }
  }
}

/**
 * Returns a function that shows a list of items in `parent`, keeping each item's part from one call to the next.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => string | number} keyOf
 * @param {(item: T) => Part<T>} create
 */
export function keyedList(parent, keyOf, create) {
  /** @type {Map<string | number, Part<T>>} */
  const parts = new Map();
  return (/** @type {T[]} */ items) => {
    const elements = items.map((item) => {
      const part = parts.get(keyOf(item)) ?? create(item);
      parts.set(keyOf(item), part);
      part.update(item);
      return part.element;
    });
    arrange(parent, elements);
    for (const [key, { element }] of parts) {
      // A part with unsaved typing waits out of sight until its item is listed again.
      if (element.parentNode !== parent && !element.querySelector(".dirty")) parts.delete(key);
    }
  };
}

/** Whether reordering `list` now would move something from under the user's hand. @param {Element} list */
export function isInUse(list) {
  return list.matches(":hover") || list.querySelector(":focus-visible, .dirty") !== null;
}
