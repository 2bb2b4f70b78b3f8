// Names and messages are untrusted, so they reach the page as text nodes only.

export const getById = (id) => document.getElementById(id);

// Control characters hide text; the others break a line or reverse its direction.
const INVISIBLE = /[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

export function escapeInvisible(text) {
  return text.replace(INVISIBLE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** `attributes` whose value is null or undefined, and falsy `children`, are skipped. */
export function createElement(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? escapeInvisible(child) : child)));
  return element;
}

export function hasSelectedText(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

/** Runs `update`, which may replace the children of `container`, and returns the focus to the same item. */
export function preserveFocus(container, update) {
  const focusedKey = container.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  update();
  const items = [...container.querySelectorAll("[data-key]")];
  const focused = items.find((item) => item.dataset.key === focusedKey);
  setTabStop(items, focused ?? items[0]);
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

/** A list has one tab stop; the arrow keys move within it. */
export function setTabStop(items, current) {
  for (const item of items) item.tabIndex = item === current ? 0 : -1;
}

const renderedMarkup = new WeakMap();

/** Leaves an element alone if it is unchanged, or while the user has text selected in it. */
export function setChildren(id, ...children) {
  const element = getById(id);
  const next = createElement("div", {}, ...children);
  if (renderedMarkup.get(element) === next.innerHTML || hasSelectedText(element)) return;
  renderedMarkup.set(element, next.innerHTML);
  preserveFocus(element, () => element.replaceChildren(...next.childNodes));
}

export function enableArrowKeys(container) {
  container.addEventListener("keydown", (event) => {
    const items = [...container.querySelectorAll("[data-key]")];
    const index = items.indexOf(event.target);
    if (index < 0 || event.altKey) return;
    const row = event.target.closest("tr");
    const findInRow = (other, offset) => (row ? other?.querySelector("[data-key]") : items[index + offset]);
    const target = {
      ArrowLeft: items[index - 1], ArrowRight: items[index + 1], Home: items[0], End: items.at(-1),
      ArrowUp: findInRow(row?.previousElementSibling, -1), ArrowDown: findInRow(row?.nextElementSibling, 1),
    }[event.key];
    if (!target) return;
    event.preventDefault();
    setTabStop(items, target);
    target.focus();
  });
}
