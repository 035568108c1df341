// What several pages show.

import { path } from "./api.js";
import { h, show } from "./dom.js";

export const STATES = ["ready", "outdated", "starting", "leaving", "stopped", "unwell"];

const STANDINGS = {
  Active: ["ready", "Ready"],
  Pending: ["starting", "Pending"],
  Creating: ["starting", "Creating"],
  Updating: ["starting", "Updating"],
  Waiting: ["outdated", "Waiting"],
  Hibernated: ["stopped", "Hibernated"],
  Deleting: ["leaving", "Deleting"],
  Degraded: ["unwell", "Needs attention"],
  Failed: ["unwell", "Needs attention"],
};

const APIS = { seca: "SECA", vmware: "GKE on VMware", "bare-metal": "GKE on bare metal", console: "the console" };

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (all, of) => all.reduce((total, own) => total + of(own), 0);
/** A field's path, such as `spec.zones`, stays as it is. */
export const capital = (text) => (/^\w+\.\w/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));

export const badge = (state, text = capital(state)) => h("span", { class: `badge ${state}` }, text);
export const standing = (object) => badge(...STANDINGS[object.standing]);
export const tone = (object) => STANDINGS[object.standing][0];
export const muted = (...text) => h("span", { class: "muted" }, text);
export const empty = (title, ...more) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, more));

export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

export const problem = (error) => h("p", { class: "problem", role: "alert" }, capital(error.message));

/** A line at the top, which stays until the user goes to another page. */
let fading;

/** It goes after a while, since "is being resized" does not stay true. */
export function announce(text) {
  show(document.querySelector("#notice"), text && h("p", {}, text));
  clearTimeout(fading);
  if (text) fading = setTimeout(announce, 20_000);
}

export const address = (namespace, ...parts) => `#/${path("clusters", namespace, ...parts)}`;
export const link = (href, text) => h("a", { href, "data-key": href }, text);

/** What tells a cluster from another of its name. */
export function origin({ name, namespace, tenant, site, api, workspace }) {
  const parts = [
    tenant ? `tenant ${tenant}` : namespace !== name && `namespace ${namespace}`,
    api && `from ${APIS[api]}`,
    workspace && `workspace ${workspace}`,
    `Site ${site}`,
  ];
  return parts.filter(Boolean).join(", ");
}

export const readiness = (ready, desired) =>
  ready > desired ? `${number(ready)} ready, shrinking to ${number(desired)}` : `${number(ready)} of ${number(desired)} ready`;

/** In a narrow window each row becomes a card, and each cell shows its own heading. */
export function table(label, headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  const cell = (content, index) => h("td", { "data-heading": headings[index] }, h("div", {}, content));
  const body = rows.map((cells) => h("tr", {}, cells.map(cell)));
  return h("div", { class: "sheet" }, h("table", { "aria-label": label }, h("thead", {}, head), h("tbody", {}, body)));
}

export const moment = (time) => h("time", { datetime: time }, new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" }));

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

export function quotaMeter({ used, most }) {
  const counts = { [used >= most ? "unwell" : "ready"]: Math.min(used, most) };
  return h("div", { class: "meter" }, bar(counts, most), `${number(used)} of ${number(most)}`, used > most && badge("unwell", "Over"));
}
