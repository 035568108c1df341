// What an object waits for, and the reasons behind that.

import { get, path } from "./api.js";
import { closeDialog, footer, open } from "./dialog.js";
import { h, show } from "./dom.js";
import { button, capital, muted, origin, problem } from "./parts.js";

/** `cluster` is null for what belongs to none. */
export const whyButton = (cluster, kind, { id, name }) =>
  button("Why?", () => explain(cluster, kind, id), { "aria-label": `Why does ${name} wait?`, "data-key": `${cluster?.namespace}/${kind}/${id}` });

export const waitingNote = (cluster, kind, object) =>
  h("div", {}, object.waiting && h("div", { class: "waiting" }, h("span", {}, capital(object.waiting)), whyButton(cluster, kind, object)));

const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));

async function explain(cluster, kind, name) {
  const route = cluster ? path("clusters", cluster.namespace, "why", kind, name) : path("why", kind, name);
  const body = open(`Why ${kind}/${name} waits`, cluster && `Cluster ${cluster.name}, ${origin(cluster.place)}`);
  const answer = h("div", { "aria-live": "polite" }, muted("Asking…"));
  body.append(answer, footer(button("Close", closeDialog)));
  body.querySelector("button").focus();
  while (body.isConnected) {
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
