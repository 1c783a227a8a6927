// Requests to the gateway. The token travels only in a header, and is kept only as long as the tab.

const KEY = "a2a-gateway-token";
// The pass opens nothing. It keeps this browser's tries apart from a guesser's, so it outlives the tab.
const PASS = "Console-Pass";
const PASS_KEY = `a2a-gateway-pass ${location.pathname}`;
const TIMEOUT_MS = 20_000;

/** Its message, if it has one, says how long to wait before another try. */
export class Locked extends Error {}

/** The gateway could not be reached, or was too busy. The same request may succeed later. */
export class Outage extends Error {}

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const forgetToken = () => sessionStorage.removeItem(KEY);

export function keepToken(token) {
  // A header holds bytes, and the gateway reads them as UTF-8.
  sessionStorage.setItem(KEY, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

/** GET, or POST `body`. Throws `Locked`, or an error whose message is for the reader. */
export async function ask(path, body) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}`, [PASS]: localStorage.getItem(PASS_KEY) ?? "" } : {};
  const post = body === undefined ? {} : { method: "POST", body, headers: { ...headers, "Content-Type": "application/json" } };
  let reply, text;
  try {
    reply = await fetch(`api/${path}`, { headers, ...post, signal: AbortSignal.timeout(TIMEOUT_MS) });
    text = await reply.text();
  } catch {
    throw new Outage("The gateway does not answer.");
  }
  const type = reply.headers.get("Content-Type") ?? "";
  if (reply.status === 401) throw new Locked();
  if (type.startsWith("text/plain")) throw new ({ 429: Locked, 503: Outage }[reply.status] ?? Error)(text.trim().slice(0, 200));
  if (!reply.ok || !type.startsWith("application/json")) throw new Outage(`The gateway does not answer; a proxy gave status ${reply.status}.`);
  if (reply.headers.has(PASS)) localStorage.setItem(PASS_KEY, reply.headers.get(PASS));
  return JSON.parse(text);
}
