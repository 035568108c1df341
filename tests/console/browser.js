// A real Chromium, and the shell of the host that it runs on.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const shell = (script, input = "") =>
  execFileSync("bash", ["--norc", "-euo", "pipefail", "-c", script], { encoding: "utf8", input, stdio: "pipe" }).trim();

export const browser = await chromium.launch({
  executablePath: shell("command -v chromium"),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});

/** Whatever any page threw, or asked of another host. */
export const misdeeds = [];

export async function visit(url) {
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1200, height: 720 } });
  context.setDefaultTimeout(90_000);
  const page = await context.newPage();
  page.on("pageerror", (error) => misdeeds.push(error.stack));
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) misdeeds.push(request.url());
  });
  await page.goto(url);
  return page;
}

export const signIn = (flags = "") => visit(shell(`stockman console ${flags}`));
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
export const photograph = (page, name) =>
  page.screenshot({ path: `${import.meta.dirname}/../../target/screenshots/${name}.png` });

/** The fleet, and every tab of that cluster. */
export async function photographAll(page, prefix, cluster) {
  await page.getByRole("link", { name: "Stockman" }).click();
  await page.getByRole("heading", { name: "Fleet" }).waitFor();
  await photograph(page, `${prefix}-fleet`);
  await page.getByRole("link", { name: cluster, exact: true }).click();
  for (const tab of ["Machines", "Control plane", "Backups", "Devices", "Events", "Pools"]) {
    await page.getByRole("link", { name: tab }).click();
    await page.locator("[aria-current]", { hasText: tab }).waitFor();
    await photograph(page, `${prefix}-${tab.toLowerCase().replace(" ", "-")}`);
  }
}
