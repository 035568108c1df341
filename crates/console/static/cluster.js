// One cluster: its pools, and the tabs beside them.

import { path } from "./api.js";
import { downloadKubeconfig, explain, finishDeletion, resizePool, upgradeCluster } from "./dialogs.js";
import { h } from "./dom.js";
import { machinesTab, machineTable } from "./machines.js";
import { STATES, ago, badge, bar, button, capital, counted, empty, muted, number, standing, sum, table } from "./parts.js";

const TABS = {
  pools: ["Pools", pools],
  machines: ["Machines", machinesTab],
  "control-plane": ["Control plane", controlPlane],
  backups: ["Backups", backups],
  devices: ["Devices", devices],
  events: ["Events", events],
};

export const isTab = (name) => Object.hasOwn(TABS, name);

export function clusterPage({ cluster, part }, tab, query) {
  const link = ([name, [title]]) =>
    h("a", { href: `#/${path("clusters", cluster.namespace, name)}`, "aria-current": name === tab && "page" }, title);
  const version = cluster.version && `Kubernetes ${cluster.version}${cluster.upgradingTo ? ` → ${cluster.upgradingTo}` : ""}`;
  const template = cluster.template && `Template ${cluster.template}`;
  const cost = cluster.cost !== null && `Cost ${number(cluster.cost)}`;
  return [
    h("div", { class: "title" },
      h("h1", {}, cluster.name),
      standing(cluster),
      cluster.mayEdit && h("div", { class: "actions" },
        cluster.upgrades.length > 0 && button("Upgrade", () => upgradeCluster(cluster), { "data-key": "upgrade" }),
        button("Download kubeconfig", () => downloadKubeconfig(cluster)))),
    h("p", { class: "facts" }, [`Site ${cluster.site}`, version, template, cost, cluster.endpoint].filter(Boolean).join("  ·  ")),
    h("div", {}, waiting(cluster, "cluster", cluster)),
    h("div", {}, cluster.lacksLastBackup && cluster.mayEdit && h("div", { class: "actions" },
      button("Go on with its latest backup", () => finishDeletion(cluster, "latest-backup")),
      button("Purge it", () => finishDeletion(cluster, "purge")))),
    h("nav", { class: "tabs", "aria-label": "Parts of the cluster" }, Object.entries(TABS).map(link)),
    h("div", { "data-key": tab }, TABS[tab][1](cluster, part, query)),
  ];
}

function waiting(cluster, kind, object) {
  const why = button("Why?", () => explain(cluster, kind, object.id), { "aria-label": `Why does ${object.name} wait?` });
  return object.waiting && h("div", { class: "waiting" }, h("span", {}, capital(object.waiting)), why);
}

function pools(cluster, zones) {
  if (cluster.pools.length === 0) return empty("No pools", "A cluster's workers come from its node pools.");
  return cluster.pools.map((own) => pool(cluster, own, zones.filter((zone) => zone.pool === own.id)));
}

function pool(cluster, own, zones) {
  const count = (state) => sum(zones, (zone) => zone.counts[state] ?? 0);
  const bounds = own.autoscaling && `, autoscaled from ${own.autoscaling.min ?? 0} to ${own.autoscaling.max}`;
  const resize = button("Resize", () => resizePool(cluster, own), { "aria-label": `Resize ${own.name}` });
  const widest = Math.max(...zones.map((zone) => sum(Object.values(zone.counts), Number)));
  return h("section", { class: "card", "aria-label": `Pool ${own.name}`, "data-key": own.id },
    h("div", { class: "title" },
      h("h2", {}, own.name),
      standing(own),
      muted(`${number(own.ready)} of ${number(own.desired)} ready, ${own.machineType}`, bounds),
      cluster.mayEdit && !own.autoscaling && h("div", { class: "actions" }, resize)),
    h("div", {}, waiting(cluster, "nodepool", own)),
    h("div", { class: "zones" }, zones.map((one) => zone(cluster, one, widest))),
    h("div", { class: "legend" }, STATES.filter(count).map((state) => badge(state, `${number(count(state))} ${state}`))));
}

function zone(cluster, { zone: name, counts, machines }, widest) {
  // The Machines tab reaches the same by keyboard, without a stop for each.
  const cell = ([machine, state]) =>
    button("", () => explain(cluster, "machine", machine), {
      class: `cell ${state}`, title: `${machine}: ${state}`, tabindex: -1, "data-key": machine,
    });
  return h("div", {},
    h("h3", {}, name ? `Zone ${name}` : "Not placed yet", muted(` ${number(sum(Object.values(counts), Number))}`)),
    machines ? h("div", { class: "cells" }, machines.map(cell)) : bar(counts, widest));
}

function controlPlane(cluster, { machines, members, readAt }) {
  const member = (own) => [
    own.name || muted("not started"),
    own.healthy ? badge("ready", "Healthy") : badge("unwell", "Down"),
    capital(own.role),
    own.address,
    `${(own.bytes / 2 ** 20).toFixed(1)} MiB`,
  ];
  if (machines.length === 0) return empty("No control-plane machines", "They are not made yet, or the control plane is not Stockman's.");
  return [
    h("h2", {}, "Machines"),
    machineTable(cluster, machines),
    h("h2", {}, "etcd members", readAt && muted(" read ", ago(readAt))),
    members.length > 0
      ? table("etcd members", ["Member", "Health", "Role", "Address", "Database"], members.map(member))
      : empty("Not known", "etcd has not answered with a quorum."),
  ];
}

function backups(_, policies) {
  const row = ({ policy, every, keep, latest, verified, isOffDisk, waiting }) => [
    [policy, !isOffDisk && muted(" on the manager's own disk")], every === "0" ? "On demand" : every, String(keep),
    latest ? [ago(latest.at), muted(` ${latest.name}`)] : muted("None yet"),
    verified ? ago(verified) : muted("None yet"), waiting,
  ];
  return policies.length > 0
    ? table("Backups", ["Policy", "Every", "Kept", "Latest scheduled backup", "Latest verified backup", "Waiting for"], policies.map(row))
    : empty("Not backed up", "No BackupPolicy covers this cluster.");
}

function devices(_, { groups, classes }) {
  const capacity = (own) => Object.entries(own.capacity).map((pair) => pair.join(" ")).join(", ");
  const group = (own) => [own.name, own.driver, capacity(own), own.machineType, `${number(own.each * own.machines)} on ${counted(own.machines, "machine")}`];
  const one = (own) => [own.name, own.driver, own.waiting ?? badge("ready")];
  return [
    groups.length > 0
      ? table("Devices", ["Device", "Driver", "Capacity", "Machine type", "Count"], groups.map(group))
      : empty("No devices", "None of this cluster's machines has a GPU or another device."),
    classes.length > 0 && [h("h2", {}, "Resource classes"), table("Resource classes", ["Class", "Driver", "State"], classes.map(one))],
  ];
}

function events(_, all) {
  const words = (step) => capital(step.replace(/(?<=.)[A-Z]/g, " $&").toLowerCase());
  const row = ({ at, step, object, fault }) => [ago(at), words(step), object, fault ? [badge("unwell", "Failed"), " ", fault] : badge("ready", "Done")];
  return all.length > 0
    ? table("Events", ["When", "Step", "Object", "Result"], all.map(row))
    : empty("No events", "The manager has done nothing here since it started.");
}
