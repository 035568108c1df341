// Each piece of the daily work, by the operator or by a tenant. Either signs in with OpenID Connect.
// The operator's worker is real, and the tenant's are simulated.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import {
  apply, confirm, dialogOf, follow, inspect, inspectAll, patch, press, run, secondTab, see, shell, stored, toFleet, toTab, tokenOf, until, visit,
} from "./browser.js";

const who = process.argv[2];
const isTenant = who === "tenant";
const [CONSOLE, ISSUER, site] = ["https://127.0.0.1:6444/console/", "https://localhost:9443", isTenant ? "sim" : "local"];
let namespace;

const machinesOf = (pool) => stored(`machines -l stockman.dev/pool=${pool}`).items;
const inside = (command) => shell(`kubectl --kubeconfig shop.conf ${command}`);
const template = (labels) => ({
  kind: "ClusterTemplate",
  metadata: { name: "standard" },
  spec: {
    cluster: { site, version: "1.34" },
    pools: [{ name: "workers", spec: { replicas: 1, machineType: "small", labels } }],
    waves: [{ selector: { matchLabels: { stage: "dev" } } }],
  },
});

/** The page may be a moment older than the last change, so the store is asked first. */
async function isReady(page) {
  const works = ({ metadata, status }) => status.observedGeneration === metadata.generation && status.conditions.some((own) => own.type === "Ready" && own.status === "True");
  await until("all is ready", () => stored("clusters,pools").items.every(works));
  await page.locator("h1 + .badge", { hasText: /^Ready$/ }).waitFor();
}

async function logIn(login, url = CONSOLE) {
  const page = await visit(url);
  if (isTenant) await page.getByLabel("Your tenant").fill("acme");
  await press(page, isTenant ? "Sign in with OpenID Connect" : "Sign in as an operator with OpenID Connect");
  await page.getByLabel("Login").fill(login);
  await page.keyboard.press("Enter");
  return page;
}

async function signingIn() {
  shell(`key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.crt
    openssl req -x509 $key -subj /CN=provider -keyout provider.key -out provider.crt -CA ca.crt -CAkey ca.key \
      -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
    node "${import.meta.dirname}/provider.js" ${ISSUER} ${CONSOLE} > provider.log 2>&1 &
    stockman serve --remote-listen 127.0.0.1:6444 \
      --oidc-issuer ${ISSUER} --oidc-client-id console --oidc-group operators --oidc-ca ca.crt > serve.log 2>&1 &`);
  await until("the manager is ready", () => shell("stockman status").includes("running at"));
  shell("stockman kubeconfig --admin > admin.conf");
  const machineTypes = stored(`site/${site}`).spec.machineTypes.map((own, index) => ({ ...own, price: 10 * (index + 1) }));
  patch(`site/${site}`, { spec: { machineTypes } });
  const oidc = { issuer: ISSUER, clientId: "console", ca: readFileSync("ca.crt", "utf8"), members: [{ group: "tenants", role: "admin" }] };
  apply(template({}), { kind: "Tenant", metadata: { name: "acme" }, spec: { templates: ["standard"], quota: { machines: 6 }, oidc } });

  // Each group has its right in its own realm only.
  const stranger = await logIn(isTenant ? "operator" : "tenant");
  await see(stranger, "have no role here");
  await stranger.goto(`${CONSOLE}?code=planted&state=planted`);
  await see(stranger, "has not begun that sign-in");
  await stranger.context().close();
  const page = await logIn(who, `${CONSOLE}#/access`);
  await page.getByRole("heading", { name: "Quota and access" }).waitFor();
  await see(page.getByRole("banner"), isTenant ? "oidc:tenant of tenant acme" : "operator:oidc:operator");
  assert.equal(page.url(), `${CONSOLE}#/access`);
  return page;
}

async function makingAClusterFromATemplate(page) {
  await toFleet(page);
  await press(page, "Create from a template");
  await page.getByLabel("Name").fill("shop");
  await page.route("**/api/plan", (route) => route.abort(), { times: 1 });
  await press(page, "Show the plan");
  await see(dialogOf(page), "The manager does not answer");
  await press(page, "Show the plan");
  await confirm(page, "Create 2 machines.", "The cost goes from 0 to");
  await see(page, "1 of 1 ready");
  await isReady(page);
  namespace = stored("cluster/shop").metadata.namespace;
  const download = page.waitForEvent("download");
  await press(page, "Download kubeconfig");
  await (await download).saveAs("shop.conf");
  inside("create configmap before");
}

async function followingARollout(page) {
  patch("clustertemplate/standard", { spec: { paused: true } });
  apply(template({ tier: "web" }));
  await see(page, /It takes revision \w+ of template standard in wave 2/);
  if (isTenant) {
    patch("clustertemplate/standard", { spec: { paused: false } });
  } else {
    await toFleet(page);
    await see(page.getByRole("table", { name: "Waves of standard" }), "0 of 1");
    await inspect(page, "waves");
    await press(page, "Resume standard");
    await confirm(page, "Change in place 1 machine.");
    await see(page.getByRole("table", { name: "Waves of standard" }), "Done");
    await follow(page, "shop");
  }
  await until("the node has the label", () => inside("get nodes -l tier=web -o name") !== "");
  await page.getByText("It takes revision").waitFor({ state: "detached" });
}

async function addingEditingAndDeletingAPool(page) {
  if (isTenant) {
    assert.equal(await page.getByRole("button", { name: "Add a pool" }).count(), 0);
    patch("tenant/acme", { spec: { templates: null } });
  }
  await press(page, "Add a pool");
  await page.getByLabel("Name", { exact: true }).fill("batch");
  await dialogOf(page).getByLabel("Machines", { exact: true }).fill(isTenant ? "5" : "0");
  await inspect(page, `${who}-add-pool`);
  if (isTenant) {
    await see(dialogOf(page), "2 of 6 machines");
    await press(page, "Show the plan");
    await see(dialogOf(page), "past the tenant's quota of 6 machines");
    await dialogOf(page).getByLabel("Machines", { exact: true }).fill("1");
  }
  await press(page, "Show the plan");
  await confirm(page, "Pool batch is created.");
  await follow(page, "batch");

  // The pool has an address of its own, and a second tab that opens it follows the first one's changes.
  const tab = await secondTab(page, `${CONSOLE}#/clusters/${namespace}/pools/batch`);
  await tab.getByRole("heading", { name: "Its machines" }).waitFor();
  await isReady(page);
  await press(page, "Edit batch");
  await page.getByLabel("Machine type").selectOption("medium");
  await page.getByLabel("Let the autoscaler size it").check();
  await page.getByLabel("At least").fill(isTenant ? "1" : "0");
  await page.getByLabel("At most").fill("2");
  await press(page, "Show the plan");
  await see(dialogOf(page), "spec.machineType: small → medium");
  await inspect(page, `${who}-plan`);
  await confirm(page, isTenant ? "Replace 1 machine." : "No machine changes.");
  await see(tab, /medium, autoscaled from \d to 2/);
  await isReady(page);
  await inspect(page, `${who}-pool`);
  await press(page, "Delete batch");
  await confirm(page, "Pool batch is deleted.");
  await see(tab, "There is no such pool");
  await tab.close();
  assert.equal(shell("stockman get pools -o name"), "nodepool/workers");
}

async function rebootingAndReplacingAMachine(page) {
  const { name } = machinesOf("workers")[0].metadata;
  await page.goto(`${CONSOLE}#/clusters/${namespace}/machines/${name}`);
  await press(page, `Reboot ${name}`);
  await confirm(page, `Machine ${name} is drained, and then reboots.`);
  await see(page.getByRole("table", { name: "Events" }), "Reboot instance");
  await isReady(page);
  if (!isTenant) {
    await page.getByLabel("Component").selectOption("kubelet");
    await see(page.getByRole("region", { name: "Log of kubelet" }), name);
  }
  await inspect(page, `${who}-machine`);
  await press(page, `Replace ${name}`);
  await confirm(page, "Create 1 machine. Delete 1 machine.", name);
  await until("it is replaced", () => machinesOf("workers").every((own) => own.metadata.name !== name));
  await isReady(page);
}

async function readingTheControlPlanesLog(page) {
  await toTab(page, "Control plane");
  await page.getByRole("table", { name: "Machines" }).getByRole("link").click();
  await see(page.getByRole("region", { name: "Log of kube-apiserver" }), /\.go:\d+/);
  assert.equal(await page.getByRole("option", { name: "agent" }).count(), isTenant ? 0 : 1);
  assert.equal(await page.getByRole("button", { name: /^Reboot/ }).count(), isTenant ? 0 : 1);
}

async function backingUpAndRestoring(page) {
  await toTab(page, "Backups");
  await press(page, "Back up now");
  await confirm(page, "under policy built-in");
  const latest = JSON.parse(shell("stockman backup list -o json")).findLast((own) => own.name.startsWith(namespace)).name;
  inside("create configmap after");
  await press(page, `Restore ${latest}`);
  await press(page, "Show the plan");
  await confirm(page, "all that was written after");
  await until("it is restored", () => stored("cluster/shop").status.restore?.done);
  await see(page, "Before the restore");
  await isReady(page);
  assert.equal(inside("get configmaps before after --ignore-not-found -o name"), "configmap/before");
}

async function seeingQuotaCostAndAccess(page) {
  await inspectAll(page, who, "shop");
  await toTab(page, "Access");
  await see(page.getByRole("table", { name: "Credentials" }), `oidc:${who}`);
  await follow(page, "Quota and access");
  const acme = page.getByRole("region", { name: "Tenant acme" });
  for (const text of isTenant ? ["2 of 6", /Cost \d+/, "Group tenants"] : ["0 of 6"]) await see(acme, text);
  assert.equal(await page.getByRole("cell", { name: "store", exact: true }).count(), isTenant ? 0 : 1);
  await inspect(page, `${who}-quota`);
}

async function hibernating(page) {
  await page.goto(`${CONSOLE}#/clusters/${namespace}`);
  await press(page, "Hibernate");
  await confirm(page, "spec.hibernation.hibernated");
  await see(page.locator("h1 + .badge"), "Hibernated");
  await inspect(page, `${who}-hibernated`);
  await press(page, "Wake");
  await confirm(page, "Cluster shop changes.");
  await isReady(page);
}

async function deletingAndUndeleting(page) {
  await press(page, "Delete cluster");
  await confirm(page, "Delete 2 machines.", "A last backup is kept for 7 days");
  await see(page, "No clusters yet");
  if (isTenant) await see(page.locator(".figure", { hasText: "Quota of machines" }), "0 of 6");
  await page.getByRole("button", { name: "Restore shop" }).waitFor();
  await inspect(page, `${who}-deleted`);
  await press(page, "Restore shop");
  await confirm(page, "It comes back on new machines");
  await see(page, "1 of 1 ready");
  await isReady(page);
  assert.equal(inside("get configmap before -o name"), "configmap/before");
}

async function signingOut(page) {
  const authorization = `Bearer ${await tokenOf(page)}`;
  await press(page, "Sign out");
  await see(page, "You have signed out.");
  assert.equal((await page.request.get(`${CONSOLE}api/fleet`, { headers: { authorization } })).status(), 401);
  assert.throws(() => inside("get --raw /api"), /You must be logged in/);
}

await run(signingIn, [
  makingAClusterFromATemplate, followingARollout, addingEditingAndDeletingAPool, rebootingAndReplacingAMachine, readingTheControlPlanesLog,
  backingUpAndRestoring, seeingQuotaCostAndAccess, hibernating, deletingAndUndeleting, signingOut,
]);
