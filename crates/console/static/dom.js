// Builds elements from data. Text only ever becomes a text node, so it can never be markup.

const SVG = new Set(["svg", "rect"]);
const EVENTS = ["onclick", "oninput", "onsubmit"];

export function h(tag, attributes = {}, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Gives `parent` those children by changing what is there, so focus, typing and selection stay. */
export function show(parent, ...children) {
  patchChildren(parent, h("div", {}, children));
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(child);
    else if (!isSame(present, child)) present.replaceWith(child);
    else patch(present, child);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

/** A control that has come to stand for another object is replaced, so no click lands on that one. */
function isSame(one, other) {
  return one.nodeName === other.nodeName && one.dataset?.key === other.dataset?.key;
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of EVENTS) old[name] = fresh[name];
  // A filter shows what the address says, unless the user is at it this very moment.
  const value = old.matches("input, select") && fresh.hasAttribute("data-follows") ? fresh.value : null;
  patchChildren(old, fresh);
  if (value !== null && old !== document.activeElement) old.value = value;
}
