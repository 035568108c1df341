// The one dialog, which nothing but its user closes while a change is on its way.

import { h } from "./dom.js";

const dialog = document.querySelector("dialog");
let isBusy = false;

/** Returns its body, which is no longer connected once it has closed or another has taken its place. */
export function open(title, whose) {
  const body = h("div");
  dialog.replaceChildren(h("h2", { id: "dialog-title" }, title), h("p", { class: "whose", hidden: !whose }, whose), body);
  if (!dialog.open) dialog.showModal();
  return body;
}

export function closeDialog() {
  if (isBusy) return;
  dialog.close();
  dialog.replaceChildren();
}

/** A request that has been sent cannot be called back, so nothing may look as if it had been. */
export async function whileBusy(work) {
  const buttons = [...dialog.querySelectorAll("button:enabled")];
  isBusy = true;
  buttons.forEach((own) => (own.disabled = true));
  try {
    return await work();
  } finally {
    isBusy = false;
    buttons.forEach((own) => (own.disabled = false));
  }
}

export const footer = (...buttons) => h("div", { class: "footer" }, buttons);

// A browser lets a second Escape through whatever `cancel` says, so the key itself is stopped.
addEventListener("keydown", (event) => isBusy && event.key === "Escape" && event.preventDefault());
dialog.addEventListener("cancel", (event) => isBusy && event.preventDefault());
dialog.onclose = () => dialog.open || dialog.replaceChildren();
