// A cluster's pools, with their machines by zone.

import { addPool, deletePool, editPool, resizePool } from "./actions.js";
import { h } from "./dom.js";
import { eventsTable } from "./events.js";
import { machinesTab } from "./machines.js";
import { STATES, address, badge, bar, button, empty, link, muted, number, readiness, standing, sum } from "./parts.js";
import { waitingNote } from "./why.js";

export function poolsTab(cluster, zones) {
  const mayAdd = cluster.mayEdit && !cluster.hasFixedPools && !cluster.isDeleting;
  return [
    h("div", {}, cluster.pools.length > 0
      ? cluster.pools.map((own) => card(cluster, own, zones))
      : empty("No pools", "A cluster's workers come from its node pools.")),
    mayAdd && h("p", {}, button("Add a pool", () => addPool(cluster))),
  ];
}

export function poolPage(cluster, { zones, machines, events }, query, name) {
  return [
    card(cluster, cluster.pools.find((own) => own.id === name), zones),
    h("h2", {}, "Its machines"),
    h("div", {}, machinesTab(cluster, machines, query)),
    h("h2", {}, "Its events"),
    eventsTable(events),
  ];
}

function card(cluster, pool, allZones) {
  const zones = allZones.filter((own) => own.pool === pool.id);
  const count = (state) => sum(zones, (own) => own.counts[state] ?? 0);
  const bounds = pool.autoscaling && `, autoscaled from ${pool.autoscaling.min} to ${pool.autoscaling.max}`;
  const action = (text, act) => button(text, () => act(cluster, pool), { "aria-label": `${text} ${pool.name}`, "data-key": text });
  const widest = Math.max(...zones.map((own) => sum(Object.values(own.counts), Number)));
  return h("section", { class: "card", "aria-label": `Pool ${pool.name}`, "data-key": pool.id },
    h("div", { class: "title" },
      h("h2", {}, link(address(cluster.namespace, "pools", pool.id), pool.name)),
      standing(pool),
      muted(`${readiness(pool.ready, pool.desired)}, ${pool.machineType}`, bounds, pool.template && `, from template ${pool.template}`),
      cluster.mayEdit && !cluster.isDeleting && !pool.isDeleting && h("div", { class: "actions" },
        !pool.autoscaling && action("Resize", resizePool),
        (!cluster.hasFixedPools || pool.autoscaling) && action("Edit", editPool),
        !cluster.hasFixedPools && !pool.template && action("Delete", deletePool))),
    waitingNote(cluster, "nodepool", pool),
    h("div", { class: "zones" }, zones.map((one) => zone(cluster, one, widest))),
    h("div", { class: "legend" }, STATES.filter(count).map((state) => badge(state, `${number(count(state))} ${state}`))));
}

function zone(cluster, { zone: name, counts, machines }, widest) {
  // The list of machines reaches the same by keyboard, without a stop for each.
  const cell = ([machine, state]) => h("a", {
    href: address(cluster.namespace, "machines", machine), class: `cell ${state}`, title: `${machine}: ${state}`, tabindex: -1, "data-key": machine,
  });
  return h("div", {},
    h("h3", {}, name ? `Zone ${name}` : "Not placed yet", muted(` ${number(sum(Object.values(counts), Number))}`)),
    machines ? h("div", { class: "cells" }, machines.map(cell)) : bar(counts, widest));
}
