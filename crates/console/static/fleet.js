// The fleet at a glance.

import { path } from "./api.js";
import { createCluster, createFromTemplate, purgeDeleted, restoreDeleted } from "./dialogs.js";
import { h } from "./dom.js";
import { bar, button, empty, muted, number, standing, sum, table, tone } from "./parts.js";
import { rolloutCard } from "./templates.js";

const URGENCY = ["unwell", "leaving", "starting", "ready", "outdated"];

/** The cluster or the pool that most needs a look. */
function worst(cluster) {
  return [cluster, ...cluster.pools].sort((one, other) => urgency(one) - urgency(other))[0];
}

const urgency = (object) => URGENCY.indexOf(tone(object));
const machines = (cluster, which) => sum(cluster.pools, (pool) => pool[which]);

export function fleetPage(fleet) {
  const clusters = fleet.clusters.toSorted((one, other) => urgency(worst(one)) - urgency(worst(other)));
  const inState = (...tones) => clusters.filter((cluster) => tones.includes(tone(worst(cluster)))).length;
  const all = (which) => number(sum(clusters, (cluster) => machines(cluster, which)));
  const figure = (value, label, alarming) =>
    h("div", { class: alarming ? "figure alarming" : "figure" }, h("dd", {}, value), h("dt", {}, label));
  const create = fleet.mayCreate && h("div", { class: "actions" },
    fleet.templates.length > 0 && button("Create from a template", () => createFromTemplate(fleet)),
    !fleet.needsTemplate && button("Create cluster", () => createCluster(fleet), { class: "primary" }));
  return [
    h("div", { class: "title" }, h("h1", {}, "Fleet"), create),
    h("dl", { class: "figures" },
      figure(number(clusters.length), "Clusters"),
      figure([all("ready"), muted(` of ${all("desired")}`)], "Workers ready"),
      figure(number(inState("starting", "leaving")), "Changing"),
      figure(number(inState("unwell")), "Need attention", inState("unwell") > 0)),
    clusters.length === 0
      ? empty("No clusters yet", fleet.mayCreate ? "Create one, and it shows here as it comes up." : "Your role lets you look at clusters once there are some.")
      : table("Clusters", ["Cluster", "State", "Site", "Version", "Workers ready", "Waiting for"], clusters.map((own) => row(fleet, own))),
    fleet.rollouts.length > 0 && [h("h2", {}, "Templates"), fleet.rollouts.map(rolloutCard)],
    fleet.deleted.length > 0 && [
      h("h2", {}, "Deleted clusters"),
      table("Deleted clusters", ["Cluster", "Site", "Backups", "Can be restored until", "Actions"], fleet.deleted.map((own) => deletedRow(fleet, own))),
    ],
    fleet.backupNotice && h("p", {}, muted(fleet.backupNotice)),
  ];
}

function deletedRow(fleet, cluster) {
  const action = (text, open) => button(text, () => open(cluster), { "data-key": cluster.id, "aria-label": `${text} ${cluster.name}` });
  return [
    [cluster.name, !fleet.tenant && cluster.tenant && muted(` ${cluster.tenant}`)],
    cluster.site,
    `${number(cluster.sizeMiB)} MiB`,
    h("time", { datetime: cluster.until }, new Date(cluster.until).toLocaleString()),
    cluster.mayEdit && [action("Restore", restoreDeleted), " ", action("Purge", purgeDeleted)],
  ];
}

function row(fleet, cluster) {
  const [ready, desired, first] = [machines(cluster, "ready"), machines(cluster, "desired"), worst(cluster)];
  const link = h("a", { href: `#/${path("clusters", cluster.namespace)}`, "data-key": cluster.namespace }, cluster.name);
  const owner = cluster.tenant ?? (cluster.namespace !== cluster.name && cluster.namespace);
  return [
    [link, !fleet.tenant && owner && muted(` ${owner}`)],
    standing(first),
    cluster.site,
    [cluster.version, cluster.upgradingTo && ` → ${cluster.upgradingTo}`],
    h("div", { class: "meter" }, bar({ ready }, desired), `${number(ready)} of ${number(desired)}`),
    first.waiting && h("span", { class: "message" }, first === cluster ? "" : `${first.name}: `, first.waiting),
  ];
}
