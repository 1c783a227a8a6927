// FOLDER verify URL GRPC_ADDRESS KEY checks a gateway's cards with the 1.x SDK. FOLDER sign PEM signs the card on stdin.
import { createPrivateKey, createPublicKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [folder, action, ...words] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const sdk = require("@a2a-js/sdk");
const clients = require("@a2a-js/sdk/client");
console.debug = () => {}; // the verifier logs each signature that does not match

async function verify(url, _grpcAddress, key) {
  const verifier = sdk.verifyAgentCardSignature(async (kid, jku) => {
    const { keys } = await (await fetch(jku)).json();
    return createPublicKey({ key: keys.find((it) => it.kid === kid), format: "jwk" });
  });
  const card = await new clients.DefaultAgentCardResolver().resolve(`${url}/`);
  const cards = { public: card, "both dialects": await (await fetch(`${url}/.well-known/agent-card.json`)).json() };
  const names = {};
  for (const [name, it] of Object.entries(cards)) {
    await verifier(it);
    names[name] = it.name;
  }
  const transports = { jsonrpc: new clients.JsonRpcTransportFactory(), rest: new clients.RestTransportFactory() };
  for (const [name, transport] of Object.entries(transports)) {
    const client = await new clients.ClientFactory({ transports: [transport] }).createFromAgentCard(card);
    names[name] = (await client.getAgentCard({ serviceParameters: { "X-API-Key": key } }, verifier)).name;
  }
  await verifier({ ...card, name: "Another" }).catch(() => (names.changed = "refused"));
  return names;
}

async function sign(pem) {
  const signer = sdk.generateAgentCardSignature(createPrivateKey(readFileSync(pem)), { alg: "ES256", kid: "k", typ: "JOSE" });
  return sdk.AgentCard.toJSON(await signer(sdk.AgentCard.fromJSON(JSON.parse(readFileSync(0, "utf8")))));
}

console.log(JSON.stringify(await { verify, sign }[action](...words)));
