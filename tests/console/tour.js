// An operator's and two tenants' day in the console. `cargo xtask console` runs it on an empty home.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { confirm, follow, inspect, inspectAll, press, run, see, shell, signIn, visit } from "./browser.js";

const HTML = "<img src=x onerror=alert(1)>";
const replicas = () => JSON.parse(shell("stockman get nodepool/workers -n shop -o json")).spec.replicas;

async function signingIn() {
  shell("stockman up --empty; stockman kubeconfig --admin > admin.conf");
  const link = shell("stockman console");
  const page = await visit(link);
  await see(page, "No clusters yet");
  assert.ok(!page.url().includes("sign-in"));
  await inspect(page, "empty-fleet");
  const second = await visit(link);
  await see(second, "the link has been used");
  await inspect(second, "sign-in");
  await second.close();
  return page;
}

/** With no click, from the top of the page. */
async function creatingByKeyboard(page) {
  const keys = async (...all) => {
    for (const key of all) await page.keyboard.press(key);
  };
  await keys("Tab", "Tab", "Tab", "Tab", "Tab", "Enter");
  await page.keyboard.type(HTML);
  await keys("Enter");
  await see(page.getByRole("dialog"), HTML);
  await keys("Control+A");
  await page.keyboard.type("shop");
  await keys("Tab", "s");
  await inspect(page, "create");
  await keys("Shift+Tab", "Enter");
  await see(page, "Create 3 machines.");
  await inspect(page, "plan");
  assert.equal(shell("stockman get clusters -o name"), "");
  await keys("Tab", "Enter");
  await see(page, "2 of 2 ready");
}

async function resizing(page) {
  const ask = async (size) => {
    await press(page, "Resize workers");
    await page.getByRole("spinbutton").fill(size);
    await press(page, "Show the plan");
  };
  await ask("9");
  await see(page, "Create 7 machines.");
  shell("stockman scale nodepool/workers --replicas 3");
  await press(page, "Confirm");
  await see(page, "This is the new plan");
  await see(page, "spec.replicas: 3 → 9");
  assert.equal(replicas(), 3);
  await page.keyboard.press("Escape");
  await see(page, "3 of 3 ready");
  await ask("12");
  await confirm(page, "Create 9 machines.");
  await see(page, "12 of 12 ready");
  await page.locator(".cell.ready").nth(11).waitFor();
  shell("stockman up --empty");
}

async function aBlockedDrain(page) {
  const download = page.waitForEvent("download");
  await press(page, "Download kubeconfig");
  await (await download).saveAs("shop.conf");
  const [kubectl, admin] = ["kubectl --kubeconfig shop.conf", "kubectl --kubeconfig admin.conf -n shop"];
  shell(`${kubectl} run db --image none; ${kubectl} wait --for=condition=Ready pod/db --timeout 150s
    ${kubectl} create poddisruptionbudget keep-db --selector run=db --min-available 1`);
  const machine = shell(`${kubectl} get pod db -o jsonpath='{.spec.nodeName}'`);
  const hooks = (preDrain) =>
    shell(`${admin} patch machine ${machine} --type merge -p "$(cat)"`, JSON.stringify({ spec: { lifecycleHooks: { preDrain } } }));
  hooks([{ name: "backup", owner: HTML }]);
  shell(`stockman replace machine/${machine}`);
  await see(page, `${HTML} must remove it`);
  assert.equal(await page.locator("main img").count(), 0);

  hooks(null);
  await see(page, "may not be evicted");
  await press(page, "Why does workers wait?");
  for (const text of [`machine/${machine}`, "default/db", "keep-db", "What to do"]) await see(page.getByRole("dialog"), text);
  await inspect(page, "why");
  await press(page, "Close");
  await see(page.locator("h1 + .badge"), "Needs attention");
  await follow(page, "Fleet");
  await see(page.getByRole("table", { name: "Needs attention" }), "may not be evicted");
  await inspectAll(page, "small", "shop");
  await page.emulateMedia({ colorScheme: "dark" });
  await inspect(page, "dark");
  await page.emulateMedia({ colorScheme: "light" });
  shell(`${kubectl} delete poddisruptionbudget keep-db`);
  await page.getByText("may not be evicted").first().waitFor({ state: "detached" });
}

async function tenants(operator) {
  const acme = await signIn("--tenant acme");
  await see(acme, "No clusters yet");
  await press(acme, "Create cluster");
  await acme.getByLabel("Name").fill("own");
  await acme.getByLabel("Site").selectOption("sim");
  await acme.getByLabel("Kubernetes version").selectOption("1.33.4");
  await acme.getByLabel("Workers").fill("0");
  await press(acme, "Show the plan");
  await press(acme, "Confirm");
  await see(acme, "0 of 0 ready");
  shell("stockman up --empty");
  const [own, shop] = [acme.url(), operator.url()];
  await acme.goto(shop);
  await see(acme, "There is no such cluster");

  const names = async (page) => {
    await page.getByRole("link", { name: "Stockman" }).click();
    await page.getByRole("heading", { name: "Fleet" }).waitFor();
    return (await page.getByRole("table", { name: "Clusters" }).getByRole("link").allTextContents()).sort();
  };
  const [viewer, other] = [await visit(own), await signIn("--tenant other")];
  await viewer.getByLabel("Or a token").fill(shell("stockman token create --tenant acme --role viewer"));
  await viewer.keyboard.press("Enter");
  await see(viewer, "0 of 0 ready");
  assert.equal(await viewer.getByRole("button", { name: /Resize|Upgrade|Download|Edit|Delete|Add|Hibernate/ }).count(), 0);
  assert.deepEqual([await names(acme), await names(other), await names(operator)], [["own"], [], ["own", "shop"]]);

  await acme.goto(own);
  await press(acme, "Upgrade");
  await press(acme, "Show the plan");
  await see(acme, "Replace 1 machine.");
  await press(acme, "Confirm");
  await see(acme, "1.33.4 → 1.34.3");
  await Promise.all([acme, viewer, other].map((page) => page.close()));
}

async function aTemplate(page) {
  const template = (replicas) => JSON.stringify({
    apiVersion: "stockman.dev/v1alpha1",
    kind: "ClusterTemplate",
    metadata: { name: "standard" },
    spec: { cluster: { site: "sim", version: "1.34" }, pools: [{ name: "workers", spec: { replicas, machineType: "small" } }] },
  });
  shell("stockman apply -f - --wait", template(1));
  await press(page, "Create from a template");
  await page.getByLabel("Name").fill("follower");
  await press(page, "Show the plan");
  await see(page, "Create 2 machines.");
  await press(page, "Confirm");
  await see(page, "1 of 1 ready");
  await page.getByRole("link", { name: "Stockman" }).click();
  const card = page.getByRole("region", { name: "Template standard" });
  await see(card, "Done");

  shell("stockman apply -f - --wait", template(3));
  await press(page, "Pause standard");
  await confirm(page, "spec.paused");
  await page.getByRole("button", { name: "Resume standard" }).waitFor();
  await press(page, "Undo standard");
  await confirm(page, "Delete 2 machines.");
  await press(page, "Why does standard wait?");
  await see(page.getByRole("dialog"), "the template is paused");
  await press(page, "Close");
  await inspect(page, "template");
  const size = () => JSON.parse(shell("stockman get nodepool/workers -n follower -o json")).spec.replicas;
  assert.equal(size(), 3);
  await press(page, "Resume standard");
  await confirm(page, "Delete 2 machines.");
  await see(card, "Done");
  assert.equal(size(), 1);
  shell("stockman delete cluster/follower --purge");
}

/** It even has the token, and a plan to confirm. */
async function anotherOrigin(page) {
  const [api, token] = [new URL("api", page.url()).href, await page.evaluate(() => localStorage.getItem("stockman-token"))];
  const send = async ([to, token, body]) => {
    const reply = await fetch(to, { method: "POST", headers: { authorization: `Bearer ${token}` }, body: JSON.stringify(body) });
    return reply.json();
  };
  const change = { verb: "resize", namespace: "shop", pool: "workers", replicas: 0 };
  const { basis } = await page.evaluate(send, [`${api}/plan`, token, { change }]);
  assert.ok(basis);
  const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
  await once(site, "listening");
  const stranger = await page.context().newPage();
  await stranger.goto(`http://127.0.0.1:${site.address().port}`);
  await assert.rejects(stranger.evaluate(send, [`${api}/apply`, token, { change, basis }]));
  await stranger.close();
  site.close();
  assert.equal(replicas(), 12);
}

async function losingTouch(page) {
  const brief = await signIn("--ttl 8s");
  await see(brief, "the token has expired");
  assert.equal(await brief.getByText("shop").count(), 0);
  await brief.close();

  shell("stockman stop");
  await see(page.getByRole("alert"), "Not connected");
  assert.equal(await page.locator("main[inert]").count(), 1);
  await inspect(page, "lost");
  shell("stockman up --empty");
  await page.locator("main:not([inert])").waitFor();
}

await run(signingIn, [creatingByKeyboard, resizing, aBlockedDrain, tenants, aTemplate, anotherOrigin, losingTouch]);
