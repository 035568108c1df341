// A real Chromium, and the shell of the host that it runs on.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const shell = (script, input = "") =>
  execFileSync("bash", ["--norc", "-euo", "pipefail", "-c", script], { encoding: "utf8", input, stdio: "pipe" }).trim();

export const browser = await chromium.launch({
  executablePath: shell("command -v chromium"),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});

/** Whatever any page threw, or asked of another host, and each fault that `inspect` has found. */
const misdeeds = [];

export async function visit(url) {
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1200, height: 720 } });
  context.setDefaultTimeout(150_000);
  context.on("weberror", (error) => misdeeds.push(error.error().stack));
  context.on("request", (request) => {
    const isOurs = !request.isNavigationRequest() && new URL(request.frame().url()).origin === new URL(url).origin;
    if (isOurs && new URL(request.url()).origin !== new URL(url).origin) misdeeds.push(request.url());
  });
  return openTab(context, url);
}

async function openTab(context, url) {
  const tab = await context.newPage();
  await tab.goto(url);
  return tab;
}

export const secondTab = (page, url) => openTab(page.context(), url);
export const signIn = (flags = "") => visit(shell(`stockman console ${flags}`));
export const see = (where, text) => where.getByText(text).first().waitFor();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();
export const dialogOf = (page) => page.getByRole("dialog");
export const tokenOf = (page) => page.evaluate(() => localStorage.getItem("stockman-token"));
export const stored = (what) => JSON.parse(shell(`stockman get ${what} -o json`));

export const apply = (...objects) =>
  shell("stockman apply -f -", JSON.stringify(objects.map((own) => ({ apiVersion: "stockman.dev/v1alpha1", ...own }))));

/** Through the store itself, which takes what `stockman apply` would refuse. */
export const patch = (what, change) => shell(`kubectl --kubeconfig admin.conf patch ${what} --type merge -p "$(cat)"`, JSON.stringify(change));

export async function until(what, holds) {
  for (const began = Date.now(); !(await holds()); await new Promise((resolve) => setTimeout(resolve, 500))) {
    assert.ok(Date.now() - began < 240_000, `gave up waiting until ${what}`);
  }
}

/** Confirms the plan that is shown. If the fleet is on the move, that may be shown again first. */
export async function confirm(page, ...texts) {
  await until("the change is made", async () => {
    for (const text of texts) await see(dialogOf(page), text);
    const answered = page.waitForResponse("**/api/apply");
    await press(page, "Confirm");
    const reply = await (await answered).json();
    assert.ok("done" in reply, reply.message);
    return reply.done;
  });
  await dialogOf(page).waitFor({ state: "hidden" });
}

/** In a narrow window and a wide one: a screenshot, no sideways scrolling, and nothing serious for axe. */
export async function inspect(page, name) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const [width, suffix] of [[380, "-narrow"], [1200, ""]]) {
    await page.setViewportSize({ width, height: 720 });
    const found = await page.evaluate(async () => {
      const { violations } = await window.axe.run({ resultTypes: ["violations"], preload: false });
      const serious = violations.filter((own) => ["serious", "critical"].includes(own.impact));
      const scrolling = [document.documentElement, ...document.querySelectorAll("dialog[open], .sheet")].filter((own) => own.scrollWidth > own.clientWidth);
      return [...serious.map((own) => `${own.id}: ${own.nodes[0].html}`), ...scrolling.map((own) => `${own.tagName} scrolls sideways`)];
    });
    misdeeds.push(...found.map((fault) => `${name}${suffix}: ${fault}`));
    const hasDialog = await dialogOf(page).isVisible();
    await page.screenshot({ path: `${import.meta.dirname}/../../target/screenshots/${name}${suffix}.png`, fullPage: !hasDialog });
  }
}

export async function toFleet(page) {
  await follow(page, "Fleet");
  await page.getByRole("heading", { name: "Fleet" }).waitFor();
}

export async function toTab(page, tab) {
  await page.getByRole("navigation", { name: "Parts of the cluster" }).getByRole("link", { name: tab }).click();
  await page.locator("[aria-current]", { hasText: tab }).waitFor();
}

/** The fleet, and every tab of that cluster. */
export async function inspectAll(page, prefix, cluster) {
  await toFleet(page);
  await inspect(page, `${prefix}-fleet`);
  await follow(page, cluster);
  for (const tab of ["Machines", "Control plane", "Backups", "Devices", "Access", "Events", "Pools"]) {
    await toTab(page, tab);
    await inspect(page, `${prefix}-${tab.toLowerCase().replace(" ", "-")}`);
  }
}

/** Runs each step with the page that `begin` returns, and shows what every page said if one fails. */
export async function run(begin, steps) {
  try {
    const page = await begin();
    for (const step of steps) {
      console.error(`${Math.round(performance.now() / 1000)} s: ${step.name}`);
      await step(page);
    }
    assert.deepEqual(misdeeds, []);
  } catch (error) {
    for (const page of browser.contexts().flatMap((context) => context.pages())) console.error(await page.locator("body").innerText());
    console.error(misdeeds);
    throw error;
  } finally {
    await browser.close();
  }
}
