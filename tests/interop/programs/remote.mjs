// Lets a test drive a JavaScript SDK client, by the line protocol of remote.py. The first argument is the folder
// that the SDK is installed in.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const root = join(process.argv[2], "node_modules/@a2a-js/sdk");
const manifest = JSON.parse(readFileSync(join(root, "package.json")));

export const load = (entry) => import(pathToFileURL(join(root, manifest.exports[entry].import)));

const sdk = await load("./client");

async function connect({ url, binding, token, card_headers }) {
  const fetchWith = (headers) =>
    sdk.createAuthenticatingFetchWithRetry(fetch, {
      headers: async () => headers,
      shouldRetryWithHeaders: async () => undefined,
    });
  const Transport = binding === "JSONRPC" ? sdk.JsonRpcTransportFactory : sdk.RestTransportFactory;
  const factory = new sdk.ClientFactory({
    transports: [new Transport({ fetchImpl: fetchWith(token ? { Authorization: `Bearer ${token}` } : {}) })],
    cardResolver: new sdk.DefaultAgentCardResolver({ fetchImpl: fetchWith(card_headers) }),
  });
  return factory.createFromUrl(url);
}

function describe(error) {
  // In a JSON-RPC stream the 0.3 SDK throws a plain Error, with the typed one as its cause.
  const typed = error.constructor === Error && error.cause ? error.cause : error;
  const types = [];
  for (let link = Object.getPrototypeOf(typed); link; link = Object.getPrototypeOf(link)) {
    types.push(link.constructor.name);
  }
  const code = typed.errorResponse?.error.code ?? typed.envelopeCode ?? error.message.match(/\(Code: (-\d+)\)/)?.[1];
  return { types, message: error.message, code: code ? Number(code) : null, status: typed.statusCode ?? null };
}

export async function serve({ card, call, stream }) {
  const clients = new Map();
  const streams = [];

  async function obey(name, method, params) {
    if (method === "connect") {
      clients.set(name, await connect(params));
      return card(clients.get(name).agentCard);
    }
    if (method === "next") return (await streams[params].next()).value;
    if (method === "SendStreamingMessage" || method === "SubscribeToTask") {
      return streams.push(stream(clients.get(name), method, params)) - 1;
    }
    return call(clients.get(name), method, params);
  }

  for await (const line of createInterface({ input: process.stdin })) {
    let timer;
    const late = new Promise((_, reject) => (timer = setTimeout(reject, 60_000, new Error("no answer in 60 s"))));
    const answer = await Promise.race([obey(...JSON.parse(line)), late]).then(
      (result) => ({ result: result ?? null }),
      (error) => ({ error: describe(error) }),
    );
    clearTimeout(timer);
    process.stdout.write(JSON.stringify(answer) + "\n");
  }
}
