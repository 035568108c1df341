// Races, second tabs, failed requests and things that are broken. The workers are simulated.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import {
  apply, confirm, dialogOf, follow, inspect, patch, press, run, secondTab, see, shell, signIn, stored, toFleet, toTab, tokenOf, until, visit,
} from "./browser.js";

const pool = (name, replicas) => ({ kind: "NodePool", metadata: { name, namespace: "shop" }, spec: { machineType: "small", replicas } });
const size = () => stored("nodepool/gpus").spec.replicas;
const home = (page) => page.url().split("#")[0];
const statusWith = async (page, token) => (await page.request.get(`${home(page)}api/fleet`, { headers: { authorization: `Bearer ${token}` } })).status();

async function begin() {
  shell("stockman up --empty; stockman kubeconfig --admin > admin.conf");
  apply({ kind: "Cluster", metadata: { name: "shop" }, spec: { site: "sim", version: "1.34" } }, pool("gpus", 2), pool("web", 1));
  shell("stockman up --empty");
  const page = await signIn();
  await follow(page, "shop");
  return page;
}

async function planResize(page, replicas) {
  await press(page, "Resize gpus");
  await page.getByRole("spinbutton").fill(String(replicas));
  await press(page, "Show the plan");
  await page.getByRole("button", { name: "Confirm" }).waitFor();
}

async function theListedMachineIsReplacedElsewhere(page) {
  await planResize(page, 1);
  const listed = await dialogOf(page).getByRole("cell", { name: /^gpus-/ }).innerText();
  shell(`stockman replace machine/${listed} --wait`);
  await press(page, "Confirm");
  await see(dialogOf(page), "This is the new plan");
  assert.notEqual(await dialogOf(page).getByRole("cell", { name: /^gpus-/ }).innerText(), listed);
  assert.equal(size(), 2);
  await page.keyboard.press("Escape");
}

async function aDialogNamesItsClusterAndClosesOnLeaving(page) {
  await planResize(page, 0);
  for (const text of ["Cluster shop, Site sim", "spec.replicas: 2 → 0"]) await see(dialogOf(page), text);
  await page.goBack();
  await page.getByRole("heading", { name: "Fleet" }).waitFor();
  assert.equal(await dialogOf(page).count(), 0);
  await follow(page, "shop");
}

async function aFailedRequestLeavesTheDialogAlone(page) {
  await press(page, "Resize gpus");
  await page.getByRole("spinbutton").fill("4");
  const failOnce = async () => {
    await page.route("**/api/clusters/*", (route) => route.abort(), { times: 1 });
    await see(page, "Not connected");
    await page.getByText("Not connected").waitFor({ state: "detached" });
  };
  await failOnce();
  assert.equal(await page.getByRole("spinbutton").inputValue(), "4");
  await press(page, "Show the plan");

  // The manager makes the change, and its reply is held back and then lost.
  let lose;
  const lost = new Promise((resolve) => (lose = resolve));
  await page.route("**/api/apply", async (route) => {
    await route.fetch();
    await lost;
    await route.abort();
  });
  await press(page, "Confirm");
  await see(dialogOf(page), "Working…");
  for (let times = 0; times < 3; times += 1) await page.keyboard.press("Escape");
  await page.goBack();
  await page.goForward();
  assert.equal(await dialogOf(page).getByRole("button", { disabled: true }).count(), 2);
  lose();
  await see(dialogOf(page), "The change may have been made");
  await page.unroute("**/api/apply");
  await failOnce();
  await see(dialogOf(page), "The change may have been made");
  await page.keyboard.press("Escape");
  await see(page, "4 of 4 ready");
}

async function aShrinkingPoolReadsPlainlyAndIsAudited(page) {
  const machines = stored("machines -l stockman.dev/pool=gpus").items.map((own) => `machine/${own.metadata.name} -n shop`);
  const hooks = (preDrain) => machines.forEach((own) => patch(own, { spec: { lifecycleHooks: { preDrain } } }));
  hooks([{ name: "checkpoint", owner: "ana" }]);
  await planResize(page, 0);
  // The manager takes a moment to see a new size. This holds the page at that moment.
  await page.route("**/api/clusters/*", async (route) => {
    const json = await (await route.fetch()).json();
    json.cluster.pools[0].ready = 4;
    await route.fulfill({ json });
  });
  await confirm(page, "Delete 4 machines.");
  await see(page, "4 ready, shrinking to 0");
  await page.unrouteAll({ behavior: "wait" });
  const line = shell("cat home/logs/audit/*").split("\n").map((own) => JSON.parse(own)).findLast((own) => own.path === "/console/api/apply");
  assert.equal(line.subject, "operator:root");
  const { cluster, name, fields } = line.changes[0];
  assert.deepEqual([cluster, name, fields], ["shop", "gpus", [{ path: "spec.replicas", old: 4, new: 0 }]]);
  await whatIsBrokenNeedsAttention(page);
  hooks(null);
  shell("stockman scale pool/gpus --replicas 2 --wait");
}

async function whatIsBrokenNeedsAttention(page) {
  await see(page.locator("h1 + .badge"), "Needs attention");
  patch("nodepool/web -n shop", { spec: { machineType: "smal" } });
  shell("touch in-the-way");
  apply({ kind: "BackupPolicy", metadata: { name: "nightly" }, spec: { directory: `${process.cwd()}/in-the-way/backups` } });
  await toFleet(page);
  await see(page.locator(".figure", { hasText: "Need attention" }), /^3$/);
  await inspect(page, "attention");
  for (const [name, cause] of [["nightly", "in-the-way"], ["web", "smal"], ["gpus", "ana must remove it"]]) {
    await press(page, `Why does ${name} wait?`);
    await see(dialogOf(page), cause);
    await press(page, "Close");
  }
  patch("nodepool/web -n shop", { spec: { machineType: "small" } });
  shell("stockman delete backuppolicy/nightly");
  await follow(page, "shop");
}

async function everyStoredBackupShows(page) {
  shell("stockman backup create shop; sleep 1; stockman backup create shop");
  await toTab(page, "Backups");
  const held = () => JSON.parse(shell("stockman backup list -o json")).map((own) => `Restore ${own.name}`).filter((own) => own.includes(" shop."));
  const shown = () => page.getByRole("button", { name: /^Restore/ }).evaluateAll((all) => all.map((own) => own.ariaLabel).reverse());
  await until("the page has them all", async () => held().length > 1 && (await shown()).join() === held().join());
}

async function filtersAgreeWithTheList(page) {
  const shows = (count) => see(page, `1 to ${count} of ${count}`);
  await toTab(page, "Machines");
  await shows(4);
  await page.getByLabel("Find by name").pressSequentially("GPUS ");
  await page.getByLabel("State").selectOption("ready");
  await shows(2);
  assert.equal(await page.getByLabel("Find by name").inputValue(), "GPUS ");
  await toTab(page, "Machines");
  await shows(4);
  assert.deepEqual([await page.getByLabel("Find by name").inputValue(), await page.getByLabel("State").inputValue()], ["", ""]);
}

async function devicesAndAPoolsEventsShow(page) {
  const devices = [{ name: "gpu", count: 2, capacity: { memory: "80Gi" } }];
  patch("site/sim", { spec: { machineTypes: [...stored("site/sim").spec.machineTypes, { name: "gpu-80", cpus: 8, memoryMiB: 65536, devices }] } });
  apply(
    { ...pool("train"), spec: { machineType: "gpu-80", replicas: 1 } },
    { apiVersion: "resource.k8s.io/v1alpha2", kind: "ResourceClass", metadata: { name: "licensed", namespace: "shop" }, driverName: "devices.stockman.dev", structuredParameters: true },
  );
  await toTab(page, "Devices");
  await see(page.getByRole("table", { name: "Devices" }), "2 on 1 machine");
  await see(page.getByRole("table", { name: "Resource classes" }), "Ready");
  await inspect(page, "devices");
  await toTab(page, "Pools");
  await follow(page, "train");
  const events = page.getByRole("table", { name: "Events" });
  await see(events, "machine/train-");
  assert.equal(await events.getByText("machine/gpus-").count(), 0);
  shell("stockman delete pool/train");
}

async function linksThatAreUsedOrFail() {
  const link = shell("stockman console");
  const page = await visit(link.split("#")[0]);
  await page.route("**/api/sign-in/link", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.goto(link);
  await page.getByRole("heading", { name: "Fleet" }).waitFor();
  const [token, tab] = [await tokenOf(page), await secondTab(page, link)];
  await see(tab, "You are still signed in as before");
  await tab.getByRole("heading", { name: "Fleet" }).waitFor();
  assert.equal(await statusWith(page, await tokenOf(page)), 200);
  await press(tab, "Sign out");
  await see(tab, "You have signed out.");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.equal(await statusWith(page, token), 401);
  await tab.close();

  // A token that programs use too is not the browser's to end.
  const pasted = shell("stockman token create --tenant acme");
  await page.getByLabel("Or a token").fill(pasted);
  await page.keyboard.press("Enter");
  await see(page, "No clusters yet");
  const own = await tokenOf(page);
  await press(page, "Sign out");
  await see(page, "You have signed out.");
  assert.deepEqual([await statusWith(page, own), await statusWith(page, pasted)], [401, 200]);
  await page.context().close();
}

async function planShop(page) {
  await press(page, "Create cluster");
  await page.getByLabel("Name").fill("shop");
  await page.getByLabel("Workers").fill("0");
  await press(page, "Show the plan");
  await see(dialogOf(page), "Cluster shop, tenant acme, from the console, Site sim");
}

async function anotherTenantSignsInInASecondTab() {
  const page = await signIn("--tenant acme");
  await planShop(page);
  await see(await secondTab(page, shell("stockman console --tenant other")), "of tenant other");
  await press(page, "Confirm");
  await see(dialogOf(page), /begun as .* of tenant acme, .* signed in as .* of tenant other, so nothing was changed/);
  assert.equal(stored("clusters").items.length, 1);
  await page.context().close();
}

async function twoClustersOfOneName() {
  const page = await signIn("--tenant acme");
  await planShop(page);
  await confirm(page);
  const headers = { authorization: `Bearer ${shell("stockman token create --tenant acme")}` };
  const seca = `${new URL(page.url()).origin}/regions/sim/providers`;
  const cluster = { spec: { skuRef: { resource: "skus/k8s-1.34-shared" } } };
  for (const [path, data] of [["seca.workspace/v1/tenants/acme/workspaces/retail", { spec: {} }], ["seca.kubernetes/v1beta1/tenants/acme/workspaces/retail/clusters/shop", cluster]]) {
    const reply = await page.request.put(`${seca}/${path}`, { headers, data });
    assert.equal(reply.status(), 201, await reply.text());
  }
  shell("stockman up --empty");
  const names = [];
  for (const origin of ["from the console", "from SECA, workspace retail"]) {
    await toFleet(page);
    await page.getByRole("row").filter({ hasText: origin }).getByRole("link", { name: "shop" }).click();
    const downloading = page.waitForEvent("download");
    await press(page, "Download kubeconfig");
    const download = await downloading;
    names.push(download.suggestedFilename(), readFileSync(await download.path(), "utf8").match(/current-context: .*/)[0]);
  }
  assert.equal(new Set(names).size, 4, names.join());

  patch("tenant/acme", { spec: { quota: { clusters: 1 } } });
  await toFleet(page);
  await see(page.locator(".figure.alarming", { hasText: "Quota of clusters" }), "2 of 1");
  await inspect(page, "namesakes");
  await follow(page, "Quota and access");
  await see(page, /^Over$/);
}

await run(begin, [
  theListedMachineIsReplacedElsewhere, aDialogNamesItsClusterAndClosesOnLeaving, aFailedRequestLeavesTheDialogAlone,
  aShrinkingPoolReadsPlainlyAndIsAudited, everyStoredBackupShows, filtersAgreeWithTheList, devicesAndAPoolsEventsShow,
  linksThatAreUsedOrFail, anotherTenantSignsInInASecondTab, twoClustersOfOneName,
]);
