// A cluster's machines, a page at a time, and each by itself. The manager searches and sorts them.

import { rebootMachine, replaceMachine } from "./actions.js";
import { get, path } from "./api.js";
import { h } from "./dom.js";
import { eventsTable } from "./events.js";
import { STATES, address, ago, badge, button, capital, empty, link, muted, number, table } from "./parts.js";
import { waitingNote, whyButton } from "./why.js";

const typeOf = (own) => [own.machineType, own.simulated && muted(" simulated")];

export function machineTable(cluster, machines) {
  const row = (own) => [
    h("span", { class: "name" }, link(address(cluster.namespace, "machines", own.name), own.name)),
    badge(own.state),
    own.zone,
    typeOf(own),
    own.version,
    own.address,
    own.created && ago(own.created),
    own.waiting && h("div", { class: "reason" }, h("span", { class: "message" }, own.waiting), whyButton(cluster, "machine", { ...own, id: own.name })),
  ];
  return table("Machines", ["Machine", "State", "Zone", "Type", "Version", "Address", "Made", "Waiting for"], machines.map(row));
}

/** It reads the address afresh, since the page may be older than the last key that was typed. */
function ask(changes) {
  const [page, query] = location.hash.split("?");
  location.replace(`${page}?${new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(query)), ...changes })}`);
}

export function machinesTab(cluster, { machines, total, from, size }, query) {
  const option = (state) => h("option", { value: state, selected: query.get("state") === state }, capital(state) || "Any state");
  const turn = (text, to) => button(text, () => ask({ from: to }), { disabled: to < 0 || to >= total });
  const filter = (name) => ({ "data-follows": true, oninput: (event) => ask({ [name]: event.target.value, from: 0 }) });
  return [
    h("div", { class: "filters" },
      h("input", { type: "search", placeholder: "Find by name", "aria-label": "Find by name", value: query.get("search"), ...filter("search") }),
      h("select", { "aria-label": "State", ...filter("state") }, ["", ...STATES].map(option)),
      h("div", { class: "actions" },
        muted(total > 0 && `${number(from + 1)} to ${number(from + machines.length)} of ${number(total)}`),
        turn("Previous", from - size),
        turn("Next", from + size))),
    total > 0 ? machineTable(cluster, machines) : empty("No machines", "There is none, or none that matches."),
  ];
}

export async function machinePage(cluster, machine, query) {
  const { name, pool } = machine;
  const action = (text, act) => button(text, () => act(cluster, name), { "aria-label": `${text} ${name}` });
  const details = {
    Pool: pool && link(address(cluster.namespace, "pools", pool), pool), Zone: machine.zone, Type: typeOf(machine),
    Version: machine.version, Address: machine.address, Made: machine.created && ago(machine.created),
  };
  const detail = ([title, value]) => value && h("div", {}, h("dt", {}, title), h("dd", {}, value));
  return [
    h("section", { class: "card", "aria-label": `Machine ${name}` },
      h("div", { class: "title" },
        h("h2", {}, name),
        badge(machine.state),
        cluster.mayEdit && machine.mayRestart && machine.state !== "leaving" &&
          h("div", { class: "actions" }, action("Reboot", rebootMachine), action("Replace", replaceMachine))),
      waitingNote(cluster, "machine", { ...machine, id: name }),
      h("dl", { class: "details" }, Object.entries(details).filter(([, value]) => value).map(detail))),
    h("div", {}, cluster.mayEdit && machine.logs.length > 0 && await log(cluster, machine, query.get("log"))),
    h("h2", {}, "Its events"),
    eventsTable(machine.events),
  ];
}

/** A log that cannot be had costs the page only this part. */
async function log(cluster, { name, logs }, asked) {
  const component = logs.includes(asked) ? asked : logs[0];
  const read = get(path("clusters", cluster.namespace, "logs", name, component));
  const text = await read.then((own) => own.text || "It is empty.", (error) => `It cannot be read: ${error.message}.`);
  const option = (own) => h("option", { selected: own === component }, own);
  return [
    h("div", { class: "title part" },
      h("h2", {}, "Log"),
      h("select", { "aria-label": "Component", "data-follows": true, oninput: (event) => ask({ log: event.target.value }) }, logs.map(option))),
    h("div", { class: "card log", tabindex: 0, role: "region", "aria-label": `Log of ${component}` }, h("pre", {}, text)),
  ];
}
