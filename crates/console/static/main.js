// Follows the address, and keeps the page current, or says plainly that it is not.

import { accessPage } from "./access.js";
import { Refusal, forgetToken, get, post, storedToken } from "./api.js";
import { clusterPage } from "./cluster.js";
import { closeDialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { announce, button, capital, empty, link, muted } from "./parts.js";
import { setViewer } from "./plans.js";
import { arrive, isArriving, signInPage } from "./sign-in.js";

const EVERY = 1500;
const [header, alert, main] = ["header", "#alert", "main"].map((name) => document.querySelector(name));

let timer;
/** Counts requests, so that a late answer never paints over a newer one. */
let latest = 0;
let lastHeard;

const route = (url) => new URL(url).hash.slice(2).split("?")[0];

function frame(who) {
  show(header,
    h("a", { href: "#/", class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Stockman"),
    who && [
      h("nav", { "aria-label": "Pages" }, link("#/", "Fleet"), link("#/access", "Quota and access")),
      h("div", { class: "actions" }, muted(who.identity), button("Sign out", signOut)),
    ]);
}

async function signOut() {
  const token = storedToken();
  try {
    await post("sign-out", null, token);
  } catch (error) {
    if (error.status !== 401) return announce(`You are still signed in, since ${error.message}. Try again.`);
  }
  forgetToken(token);
  toSignIn("You have signed out.");
}

function warn(text, isStale = false) {
  show(alert, text && h("p", {}, text));
  main.inert = isStale;
}

function toSignIn(message) {
  latest += 1;
  lastHeard = undefined;
  closeDialog();
  frame();
  warn();
  announce();
  document.title = "Sign in · Stockman";
  main.replaceChildren(signInPage(message, refresh));
}

/** Returns the manager's answer, the page's title, and its content. */
async function load() {
  const [page, ...parts] = route(location.href).split("/").map(decodeURIComponent);
  if (page === "clusters") return clusterPage(parts, new URLSearchParams(location.hash.split("?")[1]));
  const view = await get(page === "access" ? "access" : "fleet");
  return page === "access" ? [view, "Quota and access", accessPage(view)] : [view, "Fleet", fleetPage(view)];
}

async function refresh() {
  clearTimeout(timer);
  const own = ++latest;
  let token;
  try {
    const failure = isArriving() ? await arrive() : null;
    token = storedToken();
    if (!token) return (failure || !main.querySelector(".sign-in")) && toSignIn(failure && `You are not signed in: ${failure}.`);
    if (failure) announce(`${capital(failure)}. You are still signed in as before.`);
    const loaded = await load();
    if (own === latest) paint(...loaded);
  } catch (error) {
    if (own !== latest) return;
    if (error.status !== 401) {
      fail(error);
    } else if (token === storedToken()) {
      forgetToken(token);
      return toSignIn(`You are not signed in: ${error.message}.`);
    }
  }
  if (own === latest && !document.hidden) timer = setTimeout(refresh, EVERY);
}

function paint(view, title, content) {
  lastHeard = new Date();
  document.title = `${title} · Stockman`;
  setViewer(view);
  frame(view);
  warn(view.hold && `${capital(view.hold)}.`);
  show(main, h("div", { "data-key": `${view.identity} ${view.cluster?.namespace ?? title}` }, content));
}

/** An open dialog stays, with what its user has typed and whatever it has to tell them. */
function fail(error) {
  if (error.status === 404 || error.status === 400 || error instanceof URIError) {
    warn();
    return show(main, empty(capital(error.message), link("#/", "Back to the fleet")));
  }
  const since = lastHeard ? ` This page is as it was at ${lastHeard.toLocaleTimeString()}.` : "";
  warn(`Not connected: ${error.message}.${since} Trying again…`, true);
  if (!(error instanceof Refusal)) reportError(error);
}

addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (route(oldURL) !== route(newURL)) {
    closeDialog();
    announce();
    // Until the new page is there, the old one's buttons would act under the wrong address.
    main.inert = Boolean(lastHeard) && route(oldURL).split("/", 2).join() !== route(newURL).split("/", 2).join();
  }
  refresh();
});
// Another tab has signed in or out.
addEventListener("storage", refresh);
// A hidden tab asks for nothing, so what it shows is old until it has asked again.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  if (Date.now() - lastHeard > 4 * EVERY) warn("Catching up…", true);
  refresh();
});
frame();
refresh();
