// The fleet at a glance.

import { createCluster, createFromTemplate, purge, undelete } from "./actions.js";
import { h } from "./dom.js";
import { address, bar, button, capital, empty, link, moment, muted, number, origin, readiness, standing, sum, table, tone } from "./parts.js";
import { rolloutCard } from "./templates.js";
import { whyButton } from "./why.js";

const URGENCY = ["unwell", "leaving", "starting", "outdated", "ready", "stopped"];
const urgency = (object) => URGENCY.indexOf(tone(object));
const machines = (cluster, which) => sum(cluster.pools, (pool) => pool[which]);

/** The cluster and all in it that can wait, each with its kind. */
export const partsOf = (cluster) => [
  { ...cluster, kind: "cluster" },
  ...cluster.pools.map((pool) => ({ ...pool, kind: "nodepool" })),
  ...cluster.sets.map((set) => ({ ...set, kind: "machineset" })),
];

/** The part that most needs a look. A pool that leaves does not make its cluster one that does. */
export function worst(cluster) {
  const first = partsOf(cluster).sort((one, other) => urgency(one) - urgency(other))[0];
  if (cluster.standing === "Hibernated" && tone(first) !== "unwell") return { ...cluster, kind: "cluster" };
  return first.kind !== "cluster" && first.standing === "Deleting" ? { ...first, standing: "Updating" } : first;
}

export function fleetPage(fleet) {
  const clusters = fleet.clusters.toSorted((one, other) => urgency(worst(one)) - urgency(worst(other)));
  const changing = clusters.filter((cluster) => ["starting", "leaving"].includes(tone(worst(cluster))));
  const troubles = [
    ...fleet.troubles.map((own) => [null, { ...own, id: own.name }]),
    ...clusters.flatMap((cluster) => partsOf(cluster).filter((part) => tone(part) === "unwell").map((part) => [cluster, part])),
  ];
  const all = (which) => sum(clusters, (cluster) => machines(cluster, which));
  const figure = (value, label, alarming) => h("div", { class: alarming ? "figure alarming" : "figure" }, h("dt", {}, label), h("dd", {}, value));
  const outOf = (used, most) => [number(used), muted(` of ${number(most)}`)];
  const ofQuota = (own) => figure(outOf(own.used, own.most), `Quota of ${own.unit}`, own.used >= own.most);
  const create = fleet.mayCreate && h("div", { class: "actions" },
    fleet.templates.length > 0 && button("Create from a template", () => createFromTemplate(fleet)),
    !fleet.needsTemplate && button("Create cluster", () => createCluster(fleet), { class: "primary" }));
  const hasCosts = clusters.some((cluster) => cluster.cost !== null);
  return [
    h("div", { class: "title" }, h("h1", {}, "Fleet"), create),
    h("dl", { class: "figures" },
      fleet.quota ? fleet.quota.slice(0, 2).map(ofQuota) : figure(number(clusters.length), "Clusters"),
      figure(all("ready") > all("desired") ? number(all("ready")) : outOf(all("ready"), all("desired")), "Workers ready"),
      hasCosts && figure(number(sum(clusters, (cluster) => cluster.cost ?? 0)), "Cost"),
      figure(number(changing.length), "Changing"),
      figure(number(troubles.length), "Need attention", troubles.length > 0)),
    h("div", {}, troubles.length > 0 && [h("h2", {}, "Needs attention"), table("Needs attention", ["What", "Waiting for"], troubles.map(troubleRow))]),
    h("h2", {}, "Clusters"),
    clusters.length === 0
      ? empty("No clusters yet", fleet.mayCreate ? "Create one, and it shows here as it comes up." : "Your role lets you look at clusters once there are some.")
      : table("Clusters", ["Cluster", "State", "Version", "Workers", ...(hasCosts ? ["Cost"] : []), "Waiting for"], clusters.map((own) => row(own, hasCosts))),
    h("div", {}, fleet.rollouts.length > 0 && [h("h2", {}, "Templates"), fleet.rollouts.map(rolloutCard)]),
    h("div", {}, fleet.deleted.length > 0 && [
      h("h2", {}, "Deleted clusters"),
      table("Deleted clusters", ["Cluster", "Backups", "Can be restored until", "Actions"], fleet.deleted.map(deletedRow)),
    ]),
    fleet.backupNotice && h("p", {}, muted(fleet.backupNotice)),
  ];
}

function troubleRow([cluster, part]) {
  const title = `${part.kind}/${part.name}`;
  const href = cluster && (part.kind === "nodepool" ? address(cluster.namespace, "pools", part.id) : address(cluster.namespace));
  return [
    cluster ? [link(href, title), muted(`${cluster.name}, ${origin(cluster.place)}`)] : title,
    h("div", { class: "reason" }, h("span", {}, capital(part.waiting ?? "")), whyButton(cluster, part.kind, part)),
  ];
}

function deletedRow(cluster) {
  const { name } = cluster.place;
  const action = (text, act) => button(text, () => act(cluster), { "data-key": cluster.id, "aria-label": `${text} ${name}` });
  return [
    [name, muted(origin(cluster.place))],
    `${number(cluster.sizeMiB)} MiB`,
    moment(cluster.until),
    cluster.mayEdit && [action("Restore", undelete), " ", action("Purge", purge)],
  ];
}

function row(cluster, hasCosts) {
  const [ready, desired, first] = [machines(cluster, "ready"), machines(cluster, "desired"), worst(cluster)];
  return [
    [link(address(cluster.namespace), cluster.name), muted(origin(cluster.place))],
    standing(first),
    [cluster.version, cluster.upgradingTo && ` → ${cluster.upgradingTo}`],
    h("div", { class: "meter" }, bar({ ready }, desired), readiness(ready, desired)),
    ...(hasCosts ? [cluster.cost === null ? null : number(cluster.cost)] : []),
    first.waiting && h("span", { class: "message" }, first.kind === "cluster" ? "" : `${first.name}: `, first.waiting),
  ];
}
