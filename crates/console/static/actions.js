// Each thing that a user can do, with its form.

import { path, post } from "./api.js";
import { closeDialog, footer, open } from "./dialog.js";
import { h } from "./dom.js";
import { address, button, problem } from "./parts.js";
import { propose, proposeAtOnce } from "./plans.js";

const field = (label, control) => h("label", {}, label, control);
const choice = (label, attributes) => h("label", { class: "choice" }, h("input", { type: "checkbox", ...attributes }), label);
const options = (values, chosen) => values.map((value) => h("option", { selected: value === chosen }, String(value)));
const count = (name, value) => h("input", { name, type: "number", min: 0, max: 10000, required: true, value });
const nameField = () => field("Name", h("input", { name: "name", required: true, autocomplete: "off" }));
const toCluster = ({ namespace }) => address(namespace);
const CREATION = { done: "The cluster is being created.", addsToQuota: true, then: toCluster };

export function createCluster({ sites, releases }) {
  const types = h("select", { name: "machineType" }, options(sites[0]?.machineTypes ?? []));
  const offer = (event) => types.replaceChildren(...options(sites[event.target.selectedIndex].machineTypes));
  const fields = h("div", { class: "fields" },
    nameField(),
    field("Site", h("select", { name: "site", required: true, oninput: offer }, options(sites.map((own) => own.name)))),
    field("Kubernetes version", h("select", { name: "version" }, options(releases.toReversed()))),
    field("Control-plane machines", h("select", { name: "controlPlane" }, options([1, 3, 5]))),
    field("Machine type", types),
    field("Workers", count("replicas", 2)));
  propose({ title: "Create a cluster", ...CREATION }, fields, (given) => ({
    ...Object.fromEntries(given), verb: "create", controlPlane: Number(given.get("controlPlane")), replicas: Number(given.get("replicas")),
  }));
}

export function createFromTemplate({ sites, templates }) {
  const sitesOf = ({ site }) => options(site ? [site] : sites.map((own) => own.name));
  const site = h("select", { name: "site", required: true }, sitesOf(templates[0]));
  const offer = (event) => site.replaceChildren(...sitesOf(templates[event.target.selectedIndex]));
  const fields = h("div", { class: "fields" },
    nameField(),
    field("Template", h("select", { name: "template", oninput: offer }, options(templates.map((own) => own.name)))),
    field("Site", site));
  propose({ title: "Create a cluster from a template", ...CREATION }, fields, (given) => ({
    ...Object.fromEntries(given), verb: "createFromTemplate",
  }));
}

export function upgradeCluster({ name, namespace, place, upgrades }) {
  const versions = field("Kubernetes version", h("select", { name: "version" }, options(upgrades.toReversed())));
  propose({ title: `Upgrade ${name}`, place, done: `${name} is being upgraded.` }, versions, (given) => ({
    verb: "upgrade", namespace, version: given.get("version"),
  }));
}

export const hibernate = ({ name, namespace, place }) =>
  proposeAtOnce({ title: `Hibernate ${name}`, place, done: `${name} goes into hibernation.` }, { verb: "hibernate", namespace });

export const wake = ({ name, namespace, place }) =>
  proposeAtOnce({ title: `Wake ${name}`, place, done: `${name} wakes.` }, { verb: "wake", namespace });

export const deleteCluster = ({ name, namespace, place }) =>
  proposeAtOnce({ title: `Delete ${name}`, place, done: `${name} is being deleted.`, isDangerous: true, then: () => "#/" }, { verb: "delete", namespace });

export const finishDeletion = ({ name, namespace, place }, keep) =>
  proposeAtOnce({ title: `Finish deleting ${name}`, place, done: `${name} is being deleted.`, isDangerous: true }, { verb: "finishDeletion", namespace, keep });

export const undelete = ({ id, place }) =>
  proposeAtOnce({ title: `Restore ${place.name}`, place, done: `${place.name} is coming back.`, then: toCluster }, { verb: "undelete", id });

export const purge = ({ id, place }) =>
  proposeAtOnce({ title: `Purge ${place.name}`, place, done: `The backups of ${place.name} are being erased.`, isDangerous: true }, { verb: "purge", id });

/** What the pool has stays on offer, even if its Site no longer lists it. */
function poolFields({ site }, pool) {
  const offered = (listed, own) => [...new Set([...(listed ?? []), ...own])];
  const fixed = field("Machines", count("replicas", pool.desired));
  const bounds = [field("At least", count("min", pool.autoscaling?.min ?? 0)), field("At most", count("max", pool.autoscaling?.max ?? Math.max(pool.desired, 1)))];
  const setAutoscaled = (isOn) => [fixed, ...bounds].forEach((label) => (label.hidden = label.lastChild.disabled = (label === fixed) === isOn));
  setAutoscaled(Boolean(pool.autoscaling));
  const zone = (name) => choice(name, { name: "zones", value: name, checked: pool.zones.includes(name) });
  return [
    field("Machine type", h("select", { name: "machineType" }, options(offered(site?.machineTypes, pool.machineType ? [pool.machineType] : []), pool.machineType))),
    h("fieldset", {}, h("legend", {}, "Zones, or none for the default"), offered(site?.zones, pool.zones).map(zone)),
    fixed,
    bounds,
    choice("Let the autoscaler size it", { name: "autoscaled", checked: Boolean(pool.autoscaling), oninput: (event) => setAutoscaled(event.target.checked) }),
  ];
}

const poolSettings = (given) => ({
  machineType: given.get("machineType"),
  zones: given.getAll("zones"),
  size: given.has("autoscaled") ? { min: Number(given.get("min")), max: Number(given.get("max")) } : Number(given.get("replicas")),
});

export function addPool(cluster) {
  const { namespace, place } = cluster;
  const fields = h("div", { class: "fields" }, nameField(), poolFields(cluster, { desired: 1, zones: [] }));
  propose({ title: "Add a pool", place, done: "The pool is being created.", addsToQuota: true }, fields, (given) => ({
    verb: "addPool", namespace, name: given.get("name").trim(), settings: poolSettings(given),
  }));
}

export function editPool(cluster, pool) {
  const { namespace, place } = cluster;
  const fields = h("div", { class: "fields" }, poolFields(cluster, pool));
  propose({ title: `Edit ${pool.name}`, place, done: `${pool.name} is being changed.`, addsToQuota: true }, fields, (given) => ({
    verb: "editPool", namespace, pool: pool.id, settings: poolSettings(given),
  }));
}

export function resizePool({ namespace, place }, pool) {
  const wish = { title: `Resize ${pool.name}`, place, done: `${pool.name} is being resized.`, addsToQuota: true };
  propose(wish, field("Machines", count("replicas", pool.desired)), (given) => ({
    verb: "resize", namespace, pool: pool.id, replicas: Number(given.get("replicas")),
  }));
}

export const deletePool = ({ namespace, place }, pool) =>
  proposeAtOnce({ title: `Delete ${pool.name}`, place, done: `${pool.name} is being deleted.`, isDangerous: true, then: toCluster }, { verb: "deletePool", namespace, pool: pool.id });

export const replaceMachine = ({ namespace, place }, machine) =>
  proposeAtOnce({ title: `Replace ${machine}`, place, done: `${machine} will be replaced.`, then: toCluster }, { verb: "replace", namespace, machine });

export const rebootMachine = ({ namespace, place }, machine) =>
  proposeAtOnce({ title: `Reboot ${machine}`, place, done: `${machine} will be rebooted.` }, { verb: "reboot", namespace, machine });

export const backUp = ({ name, namespace, place }) =>
  proposeAtOnce({ title: `Back up ${name}`, place, done: `${name} is backed up.` }, { verb: "backUp", namespace });

export function restore({ name, namespace, place }, backup) {
  const keep = choice("Leave the data of the volumes that still exist as it is", { name: "keepVolumes" });
  propose({ title: `Restore ${name}`, place, done: `${name} is being restored.`, isDangerous: true }, keep, (given) => ({
    verb: "restore", namespace, policy: backup.policy, backup: backup.name, keepVolumes: given.has("keepVolumes"),
  }));
}

export const setPaused = ({ name, paused }) =>
  proposeAtOnce({ title: `${paused ? "Resume" : "Pause"} ${name}`, done: `${name} is ${paused ? "resumed" : "paused"}.` }, { verb: "pauseTemplate", name, paused: !paused });

export const undoTemplate = ({ name }) =>
  proposeAtOnce({ title: `Undo the change of ${name}`, done: `${name} has its earlier revision again.` }, { verb: "undoTemplate", name });

export async function downloadKubeconfig({ namespace }) {
  try {
    const { kubeconfig } = await post(path("clusters", namespace, "kubeconfig"));
    const href = URL.createObjectURL(new Blob([kubeconfig], { type: "application/yaml" }));
    h("a", { href, download: `${namespace}.conf` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    open("No kubeconfig").append(problem(error), footer(button("Close", closeDialog)));
  }
}
