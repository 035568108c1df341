// A cluster's stored backups, and the policies that take them.

import { backUp, restore } from "./actions.js";
import { h } from "./dom.js";
import { badge, button, capital, empty, moment, muted, table } from "./parts.js";
import { whyButton } from "./why.js";

export function backupsTab(cluster, { policies, backups }) {
  const mayEdit = cluster.mayEdit && !cluster.isDeleting;
  const backup = (own) => [
    moment(own.taken),
    own.before ? `Before the ${own.before}` : "Scheduled, or asked for",
    own.policy,
    own.isWhole === null ? "Not yet" : own.isWhole ? badge("ready", "Verified") : badge("unwell", "Damaged"),
    mayEdit && button("Restore", () => restore(cluster, own), { "aria-label": `Restore ${own.name}`, "data-key": `${own.policy}/${own.name}` }),
  ];
  return [
    h("div", { class: "title part" },
      h("h2", {}, "Stored backups"),
      mayEdit && policies.length > 0 && h("div", { class: "actions" }, button("Back up now", () => backUp(cluster)))),
    backups.length > 0
      ? table("Stored backups", ["Taken", "Why", "Policy", "Checked", "Actions"], backups.map(backup))
      : empty("No backups", "None of this cluster is stored."),
    h("h2", {}, "Policies"),
    policies.length > 0
      ? table("Policies", ["Policy", "Every", "Kept", "State"], policies.map(policy))
      : empty("Not backed up", "No BackupPolicy covers this cluster."),
  ];
}

function policy({ name, every, keep, isOffDisk, isFailing, waiting }) {
  const cause = waiting
    ? h("div", { class: "reason" }, h("span", { class: "message" }, capital(waiting)), whyButton(null, "backuppolicy", { id: name, name }))
    : muted("The operator can see why.");
  return [
    [name, !isOffDisk && muted("on the manager's own disk")],
    every === "0" ? "On demand" : every,
    String(keep),
    isFailing ? [badge("unwell", "Needs attention"), cause] : badge("ready", "Working"),
  ];
}
