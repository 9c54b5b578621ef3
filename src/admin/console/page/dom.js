// Builds and updates the page. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | undefined>} Attributes */

/**
 * The element with this id, which must be of this type.
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${type.name} #${id}`);
}

/**
 * An element. Classes follow the tag, as in "td.bad".
 * @param {string} name
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function node(name, attributes, ...children) {
  const [tag = "", ...classes] = name.split(".");
  const element = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(key, String(value));
  }
  element.append(...children.flatMap((child) => child || []));
  return element;
}

/**
 * An element with no attributes but its classes.
 * @param {string} name
 * @param {...Child} children
 */
export function tag(name, ...children) {
  return node(name, {}, ...children);
}

/**
 * Sets the children of the element with this id. Only what differs is touched, so the focus, a
 * selection and the scroll position all survive an update.
 * @param {string} id
 * @param {...Child} children
 */
export function show(id, ...children) {
  const focused = document.activeElement;
  patchChildren(find(id, HTMLElement), tag("div", ...children));
  if (focused instanceof HTMLElement && !focused.isConnected) focus(focused.dataset.key);
}

/**
 * Gives the focus to the button with this `data-key`, wherever its row has moved.
 * @param {string | undefined} key
 */
export function focus(key) {
  const button = key && document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (button instanceof HTMLElement) button.focus({ preventScroll: true });
}

/**
 * Calls `handle` when a button that has this attribute is pressed, now or later.
 * @param {string} attribute
 * @param {(data: DOMStringMap) => void} handle Gets the button's data attributes.
 */
export function onPress(attribute, handle) {
  document.addEventListener("click", ({ target }) => {
    const button = target instanceof Element && target.closest(`button[${attribute}]`);
    if (button instanceof HTMLButtonElement) handle({ ...button.dataset });
  });
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function patchChildren(shown, wanted) {
  const next = [...wanted.childNodes];
  for (const [index, child] of next.entries()) {
    const old = shown.childNodes[index];
    if (!old) shown.append(child);
    else if (old.isEqualNode(child)) continue;
    else if (old instanceof Element && child instanceof Element && isSame(old, child)) {
      for (const name of old.getAttributeNames()) {
        if (!child.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of child.attributes) old.setAttribute(name, value);
      patchChildren(old, child);
    } else old.replaceWith(child);
  }
  while (shown.childNodes.length > next.length) shown.lastChild?.remove();
}

/**
 * A button that has the focus must never turn into the button of another switch.
 * @param {Element} old
 * @param {Element} next
 */
function isSame(old, next) {
  const agree = ["data-name", "data-key"].every(
    (it) => old.getAttribute(it) === next.getAttribute(it),
  );
  return agree && old.tagName === next.tagName;
}
