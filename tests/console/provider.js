// A real OpenID provider on loopback. Its login page takes any name, and puts each person in the group of that name.

import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [issuer, redirect] = process.argv.slice(2);

const provider = new Provider(issuer, {
  clients: [{ client_id: "console", token_endpoint_auth_method: "none", redirect_uris: [redirect] }],
  claims: { openid: ["sub"], groups: ["groups"] },
  conformIdTokenClaims: false,
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: [`${sub}s`] }) }),
});

async function logIn(request, response) {
  if (request.method === "GET") {
    return response.setHeader("content-type", "text/html").end('<form method="post"><input name="login" aria-label="Login"></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("login");
  const grant = new provider.Grant({ accountId, clientId: "console" });
  grant.addOIDCScope("openid groups");
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const answer = provider.callback();
createServer({ key: readFileSync("provider.key"), cert: readFileSync("provider.crt") }, (request, response) =>
  (request.url.startsWith("/interaction/") ? logIn : answer)(request, response)).listen(new URL(issuer).port, "127.0.0.1");
