// One cluster: its heading, and the tabs below that.

import { credentialsTable } from "./access.js";
import { deleteCluster, downloadKubeconfig, finishDeletion, hibernate, upgradeCluster, wake } from "./actions.js";
import { get, path } from "./api.js";
import { backupsTab } from "./backups.js";
import { h } from "./dom.js";
import { eventsTable } from "./events.js";
import { worst } from "./fleet.js";
import { machinePage, machineTable, machinesTab } from "./machines.js";
import { address, ago, badge, button, capital, counted, empty, muted, number, origin, standing, table } from "./parts.js";
import { poolPage, poolsTab } from "./pools.js";
import { waitingNote } from "./why.js";

/** Each has a title, its content, and perhaps a page for one of its objects. */
const TABS = {
  pools: ["Pools", poolsTab, poolPage],
  machines: ["Machines", machinesTab, machinePage],
  "control-plane": ["Control plane", controlPlane],
  backups: ["Backups", backupsTab],
  devices: ["Devices", devices],
  access: ["Access", (_, access) => credentialsTable(access)],
  events: ["Events", (_, events) => eventsTable(events)],
};

/** Returns the manager's answer, the page's title, and its content. */
export async function clusterPage([namespace, asked, named], query) {
  const tab = Object.hasOwn(TABS, asked) ? asked : "pools";
  const [, ofAll, ofOne] = TABS[tab];
  const name = (ofOne && named) || "";
  const filters = ["search", "state", "from"].map((own) => [own, query.get(own) ?? ""]);
  const view = await get(`${path("clusters", namespace)}?${new URLSearchParams([["part", tab], ["name", name], ...filters])}`);
  const { cluster, part } = view;
  const content = await (name ? ofOne : ofAll)(cluster, part, query, name);
  const tabLink = ([own, [title]]) => h("a", { href: address(namespace, own), "aria-current": own === tab && "page" }, title);
  return [view, name ? `${name} · ${cluster.name}` : cluster.name, [
    heading(cluster),
    h("nav", { class: "tabs", "aria-label": "Parts of the cluster" }, Object.entries(TABS).map(tabLink)),
    h("div", { "data-key": `${tab}/${name}` }, content),
  ]];
}

function heading(cluster) {
  const action = (text, act) => button(text, () => act(cluster), { "data-key": text });
  const facts = [
    capital(origin(cluster.place)),
    cluster.version && `Kubernetes ${cluster.version}${cluster.upgradingTo ? ` → ${cluster.upgradingTo}` : ""}`,
    cluster.template && `Template ${cluster.template}`,
    cluster.cost !== null && `Cost ${number(cluster.cost)}`,
    cluster.endpoint,
  ];
  return [
    h("div", { class: "title" },
      h("h1", {}, cluster.name),
      standing(worst(cluster)),
      cluster.mayEdit && !cluster.isDeleting && h("div", { class: "actions" },
        action("Download kubeconfig", downloadKubeconfig),
        cluster.isAsleep ? action("Wake", wake) : action("Hibernate", hibernate),
        action("Delete cluster", deleteCluster),
        cluster.upgrades.length > 0 && action("Upgrade", upgradeCluster))),
    h("p", { class: "facts" }, facts.filter(Boolean).join("  ·  ")),
    h("div", {}, cluster.awaitedWave && h("p", {}, `${capital(cluster.awaitedWave)}.`)),
    waitingNote(cluster, "cluster", cluster),
    h("div", {}, cluster.sets.map((set) => waitingNote(cluster, "machineset", set))),
    h("div", {}, cluster.lacksLastBackup && cluster.mayEdit && h("div", { class: "footer" },
      button("Go on with its latest backup", () => finishDeletion(cluster, "latest-backup")),
      button("Purge it", () => finishDeletion(cluster, "purge")))),
  ];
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
