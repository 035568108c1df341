// Requests to the manager. The token is in no cookie, since those are shared by every port of a host.

const TOKEN = "stockman-token";

export class Refusal extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** The same request may work later, and one that changes something may have done so. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const storedToken = () => localStorage.getItem(TOKEN);
export const storeToken = (token) => localStorage.setItem(TOKEN, token);

/** Another tab may have signed in since that token was read, and its sign-in stays. */
export function forgetToken(token) {
  if (storedToken() === token) localStorage.removeItem(TOKEN);
}

export const path = (...parts) => parts.map(encodeURIComponent).join("/");

export const get = (to) => send(to, storedToken(), { signal: AbortSignal.timeout(10_000) });

/** A backup is answered only once it is stored, which may take minutes. */
export const post = (to, body = null, token = storedToken()) =>
  send(to, token, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(600_000) });

async function send(to, token, options) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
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
