// Signs in, follows the address, and keeps the page current, or says plainly that it is not.

import { Refusal, get, isSignedIn, path, post, signIn, signOut } from "./api.js";
import { clusterPage, isTab } from "./cluster.js";
import { closeDialog } from "./dialogs.js";
import { h, show } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { button, capital, empty, muted } from "./parts.js";

const EVERY = 1500;
const [header, alert, main] = ["header", "#alert", "main"].map((name) => document.querySelector(name));

let timer;
/** Counts requests, so that a late answer never paints over a newer one. */
let latest = 0;
let lastHeard;

function frame(who) {
  const leave = () => toSignIn("You have signed out.");
  show(header,
    h("a", { href: "#/", class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Stockman"),
    who && h("div", { class: "actions" },
      muted(who.tenant ? `${who.subject} of ${who.tenant}` : "Operator"), button("Sign out", leave)));
}

function warn(text, isStale = false) {
  show(alert, text && h("p", {}, text));
  main.inert = isStale;
}

function toSignIn(message) {
  latest += 1;
  lastHeard = undefined;
  signOut();
  closeDialog();
  frame();
  warn();
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.elements.token.value.trim());
    refresh();
  };
  document.title = "Sign in · Stockman";
  show(main, h("form", { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("div", {}, message && h("p", { class: "problem", role: "alert" }, message)),
    h("p", {}, "Run ", h("code", {}, "stockman console"), " and open the link that it prints."),
    h("label", {}, "Or give a tenant's token", h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" })),
    h("button", { class: "primary" }, "Sign in")));
}

async function load() {
  const [route, search] = location.hash.slice(2).split("?");
  const [page, name, asked] = route.split("/");
  if (page === "sign-in") {
    history.replaceState(null, "", "#/");
    signIn((await post("sign-in", name)).token);
  }
  if (page !== "clusters") {
    const fleet = await get("fleet");
    return [fleet, "Fleet", fleetPage(fleet)];
  }
  const [tab, query] = [isTab(asked) ? asked : "pools", new URLSearchParams(search)];
  const view = await get(`${path("clusters", name)}?part=${tab}&${query}`);
  return [view, view.cluster.name, clusterPage(view, tab, query)];
}

async function refresh() {
  clearTimeout(timer);
  if (!isSignedIn() && !location.hash.startsWith("#/sign-in/")) {
    if (!main.querySelector(".sign-in")) toSignIn();
    return;
  }
  const own = ++latest;
  const [loaded] = await Promise.allSettled([load()]);
  if (own !== latest) return;
  if (loaded.status === "fulfilled") paint(...loaded.value);
  else if (loaded.reason.status === 401) return toSignIn(`You are not signed in: ${loaded.reason.message}.`);
  else fail(loaded.reason);
  if (!document.hidden) timer = setTimeout(refresh, EVERY);
}

function paint(view, title, content) {
  lastHeard = new Date();
  document.title = `${title} · Stockman`;
  frame(view);
  warn(view.hold && `${capital(view.hold)}.`);
  show(main, h("div", { "data-key": title }, content));
}

function fail(error) {
  if (error.status === 404 || error.status === 400) {
    warn();
    return show(main, empty(capital(error.message), h("a", { href: "#/" }, "Back to the fleet")));
  }
  const since = lastHeard ? ` This page is as it was at ${lastHeard.toLocaleTimeString()}.` : "";
  closeDialog();
  warn(`Not connected: ${error.message}.${since} Trying again…`, true);
  if (!(error instanceof Refusal)) reportError(error);
}

addEventListener("hashchange", refresh);
// A hidden tab asks for nothing, so what it shows is old until it has asked again.
document.addEventListener("visibilitychange", () => {
  if (document.hidden || !isSignedIn()) return;
  if (Date.now() - lastHeard > 4 * EVERY) warn("Catching up…", true);
  refresh();
});
frame();
refresh();
