// The ways in: a link, a tenant's token, and OpenID Connect. One that fails ends no sign-in that works.

import { post, storeToken } from "./api.js";
import { h, show } from "./dom.js";
import { button, problem } from "./parts.js";

const FLOW = "stockman-oidc";
const LINK = "#/sign-in/";

const base64url = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
const home = () => new URL(".", location.href).href;

/** With it, this tab alone may use a link a second time, after a reply that was lost. */
function tabSecret() {
  if (!sessionStorage.getItem("stockman-tab")) sessionStorage.setItem("stockman-tab", random());
  return sessionStorage.getItem("stockman-tab");
}

export const isArriving = () => location.hash.startsWith(LINK) || new URLSearchParams(location.search).has("state");

/** Returns why it has failed for good, if it has. It throws what is worth another try. */
export async function arrive() {
  let [next, failure] = ["#/", null];
  try {
    if (location.hash.startsWith(LINK)) {
      storeToken((await post("sign-in/link", [location.hash.slice(LINK.length), tabSecret()], null)).token);
    } else {
      next = await finishOidc();
    }
  } catch (error) {
    if (error.isPassing) throw error;
    failure = error.message;
  }
  sessionStorage.removeItem(FLOW);
  history.replaceState(null, "", home() + next);
  return failure;
}

async function beginOidc(tenant) {
  const { endpoint, clientId, scope } = await post("sign-in/oidc-begin", { tenant }, null);
  const flow = { tenant, state: random(), nonce: random(), verifier: random(), next: location.hash || "#/" };
  const challenge = base64url(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(flow.verifier)));
  sessionStorage.setItem(FLOW, JSON.stringify(flow));
  const url = new URL(endpoint);
  const asked = {
    response_type: "code", client_id: clientId, redirect_uri: home(), scope,
    state: flow.state, nonce: flow.nonce, code_challenge: challenge, code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(asked)) url.searchParams.set(name, value);
  location.assign(url);
}

async function finishOidc() {
  const [flow, returned] = [JSON.parse(sessionStorage.getItem(FLOW)), new URLSearchParams(location.search)];
  // Otherwise a link from somebody else could sign this browser in as them.
  if (flow?.state !== returned.get("state")) throw new Error("this tab has not begun that sign-in");
  if (!returned.has("code")) throw new Error(`the OpenID provider says ${returned.get("error_description") ?? returned.get("error")}`);
  storeToken((await post("sign-in/oidc-finish", { ...flow, code: returned.get("code") }, null)).token);
  return flow.next;
}

export function signInPage(message, signedIn) {
  const [note, forOperators] = [h("div", {}, message && problem({ message })), h("div")];
  const trying = (attempt) => async (event) => {
    event.preventDefault();
    try {
      await attempt(event.target.elements);
    } catch (error) {
      show(note, problem(error));
    }
  };
  const withToken = async ({ token }) => {
    storeToken((await post("exchange-token", null, token.value.trim())).token);
    signedIn();
  };
  const offer = ({ operatorsHaveOidc }) => show(forOperators, operatorsHaveOidc && button("Sign in as an operator with OpenID Connect", trying(() => beginOidc(null))));
  const askForWays = () => post("sign-in/ways", null, null).then(offer, () => forOperators.isConnected && setTimeout(askForWays, 2000));
  askForWays();
  return h("div", { class: "card sign-in" },
    h("h1", {}, "Sign in"),
    note,
    h("p", {}, "As an operator, run ", h("code", {}, "stockman console"), " and open the link that it prints."),
    forOperators,
    h("form", { onsubmit: trying(({ tenant }) => beginOidc(tenant.value.trim().toLowerCase())) },
      h("label", {}, "Your tenant", h("input", { name: "tenant", required: true, autocomplete: "organization" })),
      h("button", { class: "primary" }, "Sign in with OpenID Connect")),
    h("form", { onsubmit: trying(withToken) },
      h("label", {}, "Or a token", h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" })),
      h("button", {}, "Sign in with the token")));
}
