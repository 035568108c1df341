// Each tenant's quota and cost, and who has access.

import { h } from "./dom.js";
import { address, capital, empty, link, moment, muted, number, origin, quotaMeter, table } from "./parts.js";

export function accessPage({ tenants, access }) {
  return [h("h1", {}, "Quota and access"), h("div", {}, tenants.map(tenant)), h("h2", {}, "Tokens, kubeconfigs and sign-ins"), credentialsTable(access)];
}

function tenant({ name, quota, cost, members }) {
  const member = (own) => [own.group ? `Group ${own.group}` : `Subject ${own.subject}`, own.role, own.workspaces?.join(", ") ?? "All"];
  return h("section", { "aria-label": `Tenant ${name}`, "data-key": name },
    h("div", { class: "title part" }, h("h2", {}, `Tenant ${name}`), cost !== null && muted(`Cost ${number(cost)}`)),
    h("dl", { class: "card details" }, quota.map((own) => h("div", {}, h("dt", {}, capital(own.unit)), h("dd", {}, quotaMeter(own))))),
    members?.length > 0 && table(`Members of ${name}`, ["By OpenID Connect", "Role", "Workspaces"], members.map(member)));
}

export function credentialsTable({ credentials, total, seesAll }) {
  const opens = ({ opens, cluster }) => (cluster ? [link(address(cluster.namespace), cluster.name), muted(origin(cluster))] : opens);
  const row = (own) => [own.user, own.role, opens(own), moment(own.expires), h("span", { class: "name" }, own.id)];
  return [
    total > 0 ? table("Credentials", ["Who", "Role", "Opens", "Until", "Id"], credentials.map(row)) : empty("No credentials", "None has been issued that still works."),
    total > credentials.length && h("p", {}, muted(`And ${number(total - credentials.length)} more.`)),
    !seesAll && h("p", {}, muted("These are your own. An administrator of the tenant sees everyone's.")),
  ];
}
