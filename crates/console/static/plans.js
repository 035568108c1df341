// How every change is made: a form if it needs one, then its plan, and then a confirmation.

import { post } from "./api.js";
import { closeDialog, footer, open, whileBusy } from "./dialog.js";
import { h, show } from "./dom.js";
import { announce, button, capital, counted, muted, number, origin, problem, sum, table } from "./parts.js";

const ACTIONS = { create: "Create", update: "Change in place", replace: "Replace", delete: "Delete" };
const VERBS = { create: "is created", change: "changes", delete: "is deleted" };

/** Who the page was last shown for, and their quota. */
let viewer = {};
export const setViewer = (view) => (viewer = view);

const whose = (place) => place && `Cluster ${place.name}, ${origin(place)}`;
const working = (text) => h("p", { role: "status" }, muted(text));

function quotaNote() {
  const used = viewer.quota?.slice(0, 3).map((own) => `${number(own.used)} of ${number(own.most)} ${own.unit}`);
  return used && h("p", {}, muted(`Of its quota, tenant ${viewer.tenant} uses ${used.join(", ")}.`));
}

/**
 * `wish` has a `title`, the `place` of its cluster, and what to say once it is `done`. With
 * `isDangerous` its button is red, and `then` gives the address to go to.
 */
export function propose(wish, fields, toChange) {
  const [note, madeAs, submit] = [h("div"), viewer.identity, h("button", { class: "primary" }, "Show the plan")];
  const form = h("form", {}, fields, wish.addsToQuota && quotaNote(), note, footer(button("Cancel", closeDialog), submit));
  const ask = () => {
    open(wish.title, whose(wish.place)).append(form);
    form.querySelector("input, select").focus();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const request = { change: toChange(new FormData(form)), madeAs };
    show(note, working("Planning…"));
    try {
      const plan = await post("plan", request);
      show(note);
      if (form.isConnected) review(wish, request, plan, () => button("Back", ask));
    } catch (error) {
      show(note, problem(error));
    }
  };
  ask();
}

/** For a change that needs no form. */
export function proposeAtOnce(wish, change) {
  const [note, request, cancel] = [h("div"), { change, madeAs: viewer.identity }, () => button("Cancel", closeDialog)];
  const again = button("Try again", ask, { hidden: true });
  open(wish.title, whose(wish.place)).append(note, footer(cancel(), again));
  async function ask() {
    again.hidden = true;
    show(note, working("Planning…"));
    try {
      const plan = await post("plan", request);
      if (note.isConnected) review(wish, request, plan, cancel);
    } catch (error) {
      show(note, problem(error));
      again.hidden = !error.isPassing;
    }
  }
  ask();
}

function review(wish, request, plan, wayOut, hasChanged = false) {
  const [note, returning, page] = [h("div"), wayOut(), location.hash];
  const loses = plan.counts.some(([action, count]) => count > 0 && (action === "delete" || action === "replace"));
  const confirm = button("Confirm", async () => {
    show(note, working("Working… This cannot be called back."));
    try {
      const result = await whileBusy(() => post("apply", { ...request, basis: plan.basis }));
      if (!result.done) return review(wish, request, result.plan, wayOut, true);
      closeDialog();
      if (wish.then && location.hash === page) location.hash = wish.then(result);
      // After the new page has cleared the last notice.
      setTimeout(() => announce(wish.done), 50);
    } catch (error) {
      const isUnsure = error.isPassing && error.status !== 429;
      show(note, problem(error), isUnsure && h("p", {}, "The change may have been made. Look before you try again."));
      returning.focus();
    }
  }, { class: loses || wish.isDangerous ? "danger" : "primary" });
  const changed = hasChanged && problem({ message: "what this would do has changed, so nothing was done. This is the new plan." });
  open(wish.title, whose(plan.cluster)).append(h("div", {}, changed, describe(plan), note, footer(returning, confirm)));
  // So that a second press of Enter confirms nothing.
  returning.focus({ preventScroll: true });
}

function describe({ objects, notes, counts, changes, infrastructure, templates, costs, unseen }) {
  const due = counts.filter(([, count]) => count > 0);
  const summary = due.map(([action, count]) => `${ACTIONS[action]} ${counted(count, "machine")}.`).join(" ");
  const hidden = sum(due, ([, count]) => count) - changes.length;
  const cost = (when) => number(sum(costs, (own) => own[when]));
  const row = (own) => [ACTIONS[own.action], own.machine ?? "new", own.machineType, own.zone, own.held];
  return [
    objects.map(object),
    notes.map((text) => h("p", {}, text)),
    (summary || notes.length === 0) && h("p", { class: "summary" }, summary || "No machine changes."),
    templates.length > 0 && h("p", {}, `${counted(templates.length, "cluster")} will take the template's settings and add-ons.`),
    costs.length > 0 && h("p", {}, `The cost goes from ${cost("before")} to ${cost("after")}.`),
    unseen.map(([namespace, cause]) => h("p", {}, muted(`Nothing is known of ${namespace}'s machines: ${cause}.`))),
    changes.length > 0 && table("Machines in the plan", ["Action", "Machine", "Type", "Zone", "Held by"], changes.map(row)),
    hidden > 0 && h("p", {}, muted(`And ${number(hidden)} more.`)),
    infrastructure.length > 0 &&
      table("In the cloud", ["Action", "What", "Site"], infrastructure.map((own) => [ACTIONS[own.action], own.what, own.site])),
  ];
}

function object({ kind, name, verb, fields }) {
  const value = (own) => (own === null ? "not set" : typeof own === "string" ? own : JSON.stringify(own));
  const field = (own) => h("li", {}, h("code", {}, own.path), ": ", verb === "change" && `${value(own.old)} → `, value(own.new));
  const what = verb === "change" && fields.length === 0 ? "keeps its settings" : VERBS[verb];
  return [h("p", {}, `${capital(kind)} ${name} ${what}.`), fields.length > 0 && h("ul", { class: "chain" }, fields.map(field))];
}
