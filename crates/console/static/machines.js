// A cluster's machines, a page at a time. The manager searches and sorts them.

import { explain } from "./dialogs.js";
import { h } from "./dom.js";
import { STATES, ago, badge, button, capital, empty, muted, number, table } from "./parts.js";

export function machineTable(cluster, machines) {
  const why = (name) => button("Why?", () => explain(cluster, "machine", name), { "aria-label": `Why does ${name} wait?`, "data-key": name });
  const row = (own) => [
    h("span", { class: "name" }, own.name),
    badge(own.state),
    own.zone,
    [own.machineType, own.simulated && muted(" simulated")],
    own.version,
    own.address,
    own.created && ago(own.created),
    own.waiting && h("div", { class: "reason" }, h("span", { class: "message" }, own.waiting), why(own.name)),
  ];
  return table("Machines", ["Machine", "State", "Zone", "Type", "Version", "Address", "Made", "Waiting for"], machines.map(row));
}

export function machinesTab(cluster, { machines, total, from, size }, query) {
  const ask = (changes) => {
    const next = new URLSearchParams({ ...Object.fromEntries(query), from: 0, ...changes });
    location.replace(`${location.hash.split("?")[0]}?${next}`);
  };
  const option = (state) => h("option", { value: state, selected: query.get("state") === state }, capital(state) || "Any state");
  const turn = (text, to) => button(text, () => ask({ from: to }), { disabled: to < 0 || to >= total });
  return [
    h("div", { class: "filters" },
      h("input", { type: "search", placeholder: "Find by name", "aria-label": "Find by name", value: query.get("search"), oninput: (event) => ask({ search: event.target.value }) }),
      h("select", { "aria-label": "State", oninput: (event) => ask({ state: event.target.value }) }, ["", ...STATES].map(option)),
      h("div", { class: "actions" },
        muted(total > 0 && `${number(from + 1)} to ${number(from + machines.length)} of ${number(total)}`),
        turn("Previous", from - size),
        turn("Next", from + size))),
    total > 0 ? machineTable(cluster, machines) : empty("No machines", "None matches."),
  ];
}
