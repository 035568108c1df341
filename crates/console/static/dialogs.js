// Changes, each shown as a plan before it is made, and the reasons for a wait.

import { get, path, post } from "./api.js";
import { h, show } from "./dom.js";
import { button, capital, counted, muted, number, sum, table } from "./parts.js";

const dialog = document.querySelector("dialog");
const ACTIONS = { create: "Create", update: "Change in place", replace: "Replace", delete: "Delete" };

/** Returns its body, which is no longer connected once another dialog has taken its place. */
function open(title) {
  const body = h("div");
  dialog.replaceChildren(h("h2", { id: "dialog-title" }, title), body);
  if (!dialog.open) dialog.showModal();
  return body;
}

export const closeDialog = () => dialog.close();
dialog.onclose = () => dialog.open || dialog.replaceChildren();

const footer = (...buttons) => h("div", { class: "footer" }, buttons);
const problem = (error) => h("p", { class: "problem", role: "alert" }, capital(error.message));
const field = (label, control) => h("label", {}, label, control);
const options = (values) => values.map((value) => h("option", {}, String(value)));
const size = (value) => h("input", { name: "replicas", type: "number", min: 0, max: 10000, required: true, value });

/** `change` turns the form's values into what the manager is asked for. */
function propose(title, fields, change) {
  const note = h("div");
  const form = h("form", {}, fields, note, footer(button("Cancel", closeDialog), h("button", { class: "primary" }, "Show the plan")));
  const ask = () => {
    open(title).append(form);
    form.querySelector("input, select").focus();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const wanted = change(Object.fromEntries(new FormData(form)));
    show(note, h("p", { role: "status" }, muted("Planning…")));
    try {
      const plan = await post("plan", { change: wanted });
      show(note);
      const send = async (basis) => {
        const { namespace } = await post("apply", { change: wanted, basis });
        location.hash = `#/${path("clusters", namespace)}`;
      };
      if (dialog.open && form.isConnected) review(title, plan, send, button("Back", ask));
    } catch (error) {
      show(note, problem(error));
    }
  };
  ask();
}

function review(title, { basis, counts, changes, infrastructure, templates, costs, unseen }, send, returning) {
  const [note, due] = [h("div"), counts.filter(([, count]) => count > 0)];
  const loses = due.some(([action]) => action === "delete" || action === "replace");
  const confirm = button("Confirm", async () => {
    confirm.disabled = true;
    try {
      await send(basis);
      closeDialog();
    } catch (error) {
      show(note, problem(error), error.status === 0 && h("p", {}, "The change may have been made. Look before you try again."));
    }
  }, { class: loses ? "danger" : "primary" });
  const row = (own) => [ACTIONS[own.action], own.machine ?? muted("new"), own.machineType, own.zone, own.held];
  const hidden = sum(due, ([, count]) => count) - changes.length;
  const summary = due.map(([action, count]) => `${ACTIONS[action]} ${counted(count, "machine")}.`).join(" ");
  const cost = (when) => number(sum(costs, (own) => own[when]));
  open(title).append(h("div", {},
    h("p", { class: "summary" }, summary || "No machine changes."),
    templates.length > 0 && h("p", {}, `${counted(templates.length, "cluster")} will take the template's settings and add-ons.`),
    costs.length > 0 && h("p", {}, `The cost goes from ${cost("before")} to ${cost("after")}.`),
    unseen.map(([namespace, cause]) => h("p", {}, muted(`Nothing is known of ${namespace}'s machines: ${cause}.`))),
    changes.length > 0 && table("Plan", ["Action", "Machine", "Type", "Zone", "Held by"], changes.map(row)),
    hidden > 0 && h("p", {}, muted(`And ${number(hidden)} more.`)),
    infrastructure.length > 0 &&
      table("In the cloud", ["Action", "What", "Site"], infrastructure.map((own) => [ACTIONS[own.action], own.what, own.site])),
    note,
    footer(returning, confirm)));
  // So that a second press of Enter confirms nothing.
  returning.focus();
}

export function createCluster({ sites, releases }) {
  const types = h("select", { name: "machineType" }, options(sites[0]?.machineTypes ?? []));
  const offer = (event) => types.replaceChildren(...options(sites[event.target.selectedIndex].machineTypes));
  const fields = h("div", { class: "fields" },
    field("Name", h("input", { name: "name", required: true, autocomplete: "off" })),
    field("Site", h("select", { name: "site", required: true, oninput: offer }, options(sites.map((own) => own.name)))),
    field("Kubernetes version", h("select", { name: "version" }, options(releases.toReversed()))),
    field("Control-plane machines", h("select", { name: "controlPlane" }, options([1, 3, 5]))),
    field("Machine type", types),
    field("Workers", size(2)));
  propose("Create a cluster", fields, (given) => ({
    ...given, verb: "create", controlPlane: Number(given.controlPlane), replicas: Number(given.replicas),
  }));
}

export function createFromTemplate({ sites, templates }) {
  const sitesOf = ({ site }) => options(site ? [site] : sites.map((own) => own.name));
  const site = h("select", { name: "site", required: true }, sitesOf(templates[0]));
  const offer = (event) => site.replaceChildren(...sitesOf(templates[event.target.selectedIndex]));
  const fields = h("div", { class: "fields" },
    field("Name", h("input", { name: "name", required: true, autocomplete: "off" })),
    field("Template", h("select", { name: "template", oninput: offer }, options(templates.map((own) => own.name)))),
    field("Site", site));
  propose("Create a cluster from a template", fields, (given) => ({ ...given, verb: "createFromTemplate" }));
}

export async function setPaused({ name, paused }) {
  try {
    await post(path("templates", name, paused ? "resume" : "pause"));
  } catch (error) {
    open(paused ? "Not resumed" : "Not paused").append(problem(error), footer(button("Close", closeDialog)));
  }
}

export async function undoTemplate({ name }) {
  const [title, note] = [`Undo the change of ${name}`, h("div", {}, h("p", { role: "status" }, muted("Planning…")))];
  open(title).append(note, footer(button("Cancel", closeDialog)));
  try {
    const plan = await post(path("templates", name, "plan-undo"));
    const send = (basis) => post(path("templates", name, "undo"), { basis });
    if (dialog.open && note.isConnected) review(title, plan, send, button("Cancel", closeDialog));
  } catch (error) {
    show(note, problem(error));
  }
}

export function resizePool({ namespace }, pool) {
  propose(`Resize ${pool.name}`, field("Machines", size(pool.desired)), (given) => ({
    verb: "resize", namespace, pool: pool.id, replicas: Number(given.replicas),
  }));
}

export function upgradeCluster({ name, namespace, upgrades }) {
  const versions = field("Kubernetes version", h("select", { name: "version" }, options(upgrades.toReversed())));
  propose(`Upgrade ${name}`, versions, ({ version }) => ({ verb: "upgrade", namespace, version }));
}

export async function downloadKubeconfig({ name, namespace }) {
  try {
    const { kubeconfig } = await post(path("clusters", namespace, "kubeconfig"));
    const href = URL.createObjectURL(new Blob([kubeconfig], { type: "application/yaml" }));
    h("a", { href, download: `${name}.conf` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    open("No kubeconfig").append(problem(error), footer(button("Close", closeDialog)));
  }
}

export const explain = ({ namespace }, kind, name) => showCauses(`${kind}/${name}`, path("clusters", namespace, "why", kind, name));
export const explainTemplate = ({ name }) => showCauses(`clustertemplate/${name}`, path("templates", name, "why"));

async function showCauses(object, route) {
  const [body, answer] = [open(`Why ${object} waits`), h("div", { "aria-live": "polite" }, muted("Asking…"))];
  body.append(answer, footer(button("Close", closeDialog)));
  body.querySelector("button").focus();
  while (dialog.open && body.isConnected) {
    try {
      const { chain, advice } = await get(route);
      const link = (own) => h("li", {}, h("span", { class: "name" }, own.object), h("br"), capital(own.message));
      show(answer,
        chain.length > 0 ? h("ol", { class: "chain" }, chain.map(link)) : h("p", {}, "It is waiting for nothing."),
        advice && h("p", { class: "advice" }, h("strong", {}, "What to do: "), withCode(advice)));
    } catch (error) {
      show(answer, problem(error));
    }
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}

const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));

/** Asks once, and then runs `act`. */
function ask(title, text, verb, tone, act) {
  const [note, cancel] = [h("div"), button("Cancel", closeDialog)];
  const confirm = button(verb, async () => {
    confirm.disabled = true;
    show(note, h("p", { role: "status" }, muted("Working…")));
    try {
      await act();
      closeDialog();
    } catch (error) {
      show(note, problem(error), error.status === 0 && h("p", {}, "The change may have been made. Look before you try again."));
    }
  }, { class: tone });
  open(title).append(h("p", {}, text), note, footer(cancel, confirm));
  cancel.focus();
}

export function restoreDeleted({ id, name }) {
  const text = "It comes back on new machines, with its endpoint, its credentials and the volumes of the class standard on a local Site. " +
    "No other volume is in its backup: a cloud's disk is used as it is now, and what lay on a node's own disk is gone.";
  ask(`Restore ${name}`, text, "Restore", "primary", async () => {
    const { namespace } = await post(path("deleted", id, "restore"));
    location.hash = `#/${path("clusters", namespace)}`;
  });
}

export function purgeDeleted({ id, name }) {
  ask(`Purge ${name}`, "This erases every backup of it. It cannot be undone.", "Purge", "danger", () => post(path("deleted", id, "purge")));
}

export function finishDeletion({ namespace, name }, keep) {
  const text = keep === "purge"
    ? "This destroys it with no last backup, and erases every backup of it. It cannot be undone."
    : "This destroys it with no last backup. What was written after its latest backup is lost.";
  ask(`Finish deleting ${name}`, text, "Delete", "danger", () => post(path("clusters", namespace, "finish-deletion"), { keep }));
}
