// Requests to the manager. The token is in no cookie, since those are shared by every port of a host.

const TOKEN = "stockman-token";

export class Refusal extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const isSignedIn = () => localStorage.getItem(TOKEN) !== null;
export const signIn = (token) => localStorage.setItem(TOKEN, token);
export const signOut = () => localStorage.removeItem(TOKEN);

export const path = (...parts) => parts.map(encodeURIComponent).join("/");

export const get = (to) => send(to, { signal: AbortSignal.timeout(5000) });
export const post = (to, body = null) =>
  send(to, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(120_000) });

async function send(to, options) {
  const headers = isSignedIn() ? { authorization: `Bearer ${localStorage.getItem(TOKEN)}` } : {};
  let reply, body;
  try {
    reply = await fetch(`api/${to}`, { ...options, headers });
    body = await reply.json();
  } catch {
    throw new Refusal(0, "the manager does not answer");
  }
  if (!reply.ok) throw new Refusal(reply.status, body.message);
  return body;
}
