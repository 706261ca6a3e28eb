// Calls to the server, with the token of the link that opened the page.

const TIMEOUT_MS = 20_000;
export const LEASE_OVER = ["LEASE_STALE", "LEASE_EXPIRED", "NOT_YOUR_TASK"];

/** A value that this tab keeps, and that a new tab starts from. */
export function remembered(name, value) {
  if (value) for (const storage of [sessionStorage, localStorage]) storage.setItem(name, value);
  return sessionStorage.getItem(name) ?? localStorage.getItem(name) ?? "";
}

// Browsers never send a fragment, so no proxy logs the token.
export const token = remembered("token", location.hash.slice(1));
remembered("token", token);
history.replaceState(null, "", location.pathname);
addEventListener("hashchange", () => location.reload());

/** A failed call. `reason` is one of labeling.proto's, or empty if the server was not reached. */
export class CallError extends Error {
  constructor({ reason = "", message = "the server does not answer" }) {
    super(message);
    this.reason = reason;
  }
}

async function request(path, read, options) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  let refusal = {};
  try {
    const reply = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
    if (reply.ok) return await reply[read]();
    refusal = await reply.json();
  } catch {
    // The network, or a proxy's own error page.
  }
  throw new CallError(refusal);
}

export const get = (path, options) => request(path, "json", options);

/** Call a method of the public API. The request outlives the page, so a closing tab can save. */
export function call(method, fields = {}) {
  return request(`/api/${method}`, "json", { method: "POST", body: JSON.stringify(fields), keepalive: true });
}

export function readPicture({ task, index }) {
  const body = JSON.stringify({ name: task, questionIndex: index, view: "VIEW_PLAIN" });
  return request("/api/ReadImage", "blob", { method: "POST", body });
}
