// What several pages show.

import { h } from "./dom.js";

export const STATES = ["ready", "outdated", "starting", "leaving", "unwell"];

const STANDINGS = {
  Active: ["ready", "Ready"],
  Pending: ["starting", "Pending"],
  Creating: ["starting", "Creating"],
  Updating: ["starting", "Updating"],
  Hibernated: ["outdated", "Hibernated"],
  Deleting: ["leaving", "Deleting"],
  Degraded: ["unwell", "Degraded"],
  Failed: ["unwell", "Needs attention"],
};

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (all, of) => all.reduce((total, own) => total + of(own), 0);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const badge = (state, text = capital(state)) => h("span", { class: `badge ${state}` }, text);
export const standing = (object) => badge(...STANDINGS[object.standing]);
export const tone = (object) => STANDINGS[object.standing][0];
export const muted = (...text) => h("span", { class: "muted" }, text);
export const empty = (title, ...more) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, more));

export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

export function table(label, headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))));
  return h("div", { class: "scroll" }, h("table", { "aria-label": label }, h("thead", {}, head), h("tbody", {}, body)));
}

/** `counts` are by state, and what they leave of `whole` stays empty. */
export function bar(counts, whole = 0) {
  const states = STATES.filter((state) => counts[state]);
  const total = Math.max(whole, sum(states, (state) => counts[state]), 1);
  let x = 0;
  const pieces = states.map((state) => {
    // One unwell machine among thousands is still to be seen.
    const width = Math.max(counts[state] / total, 0.008);
    const piece = h("rect", { class: state, x: Math.min(x, 1 - width), width, height: 1 });
    x += width;
    return piece;
  });
  return h("svg", { class: "bar", viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" }, pieces);
}

export function ago(time) {
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [length, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([own]) => seconds >= own) ?? [1, "s"];
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, `${Math.floor(seconds / length)} ${unit} ago`);
}
