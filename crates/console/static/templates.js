// Each template's rollout, wave by wave.

import { setPaused, undoTemplate } from "./actions.js";
import { h } from "./dom.js";
import { badge, bar, button, muted, number, standing, table } from "./parts.js";
import { waitingNote } from "./why.js";

export function rolloutCard(template) {
  const { name } = template;
  const action = (text, act) => button(text, () => act(template), { "aria-label": `${text} ${name}` });
  const waves = template.waves.map((wave, index) => ({ ...wave, number: index + 1 })).filter((wave) => wave.clusters > 0);
  return h("section", { class: "card", "aria-label": `Template ${name}`, "data-key": `template ${name}` },
    h("div", { class: "title" },
      h("h3", {}, name),
      standing(template),
      template.revision && muted(`revision ${template.revision}`),
      h("div", { class: "actions" },
        action(template.paused ? "Resume" : "Pause", setPaused),
        template.mayUndo && action("Undo", undoTemplate))),
    waitingNote(null, "clustertemplate", { ...template, id: name }),
    waves.length > 0
      ? table(`Waves of ${name}`, ["Wave", "State", "Clusters updated"], waves.map((wave) => row(template, wave)))
      : h("p", {}, muted("No cluster follows it yet.")));
}

function state(template, wave) {
  if (wave.failing > 0) return badge("unwell", `${number(wave.failing)} failing`);
  if (wave.updated === wave.clusters) return badge("ready", "Done");
  return wave.updating > 0 || wave.number <= template.wave ? badge("starting", "Under way") : badge("outdated", "Waiting");
}

const row = (template, wave) => [
  String(wave.number),
  state(template, wave),
  h("div", { class: "meter" },
    bar({ ready: wave.updated, starting: wave.updating }, wave.clusters),
    `${number(wave.updated)} of ${number(wave.clusters)}`),
];
