// The table of agents, those in trouble first.

import { byName, counted, few, foreign, h, inWords, number, percent, prose, say, sized, tag } from "./elements.js";
import { allowance, fullest, gauge } from "./limits.js";
import { Table } from "./table.js";
import { ago } from "./times.js";

const TREND_BARS = 20;
const BRIEF_CHARACTERS = 90;
const HEALTH = { idle: "No calls", up: "Up", pending: "No outcome yet", degraded: "Degraded", failing: "Failing", down: "Down" };
const ORDER = Object.keys(HEALTH);
const BINDINGS = { jsonrpc: "JSON-RPC", rest: "REST", grpc: "gRPC" };

let configured = [];
let cards = new Map();

const versions = (agent) => (agent.speaks.length ? [...new Set(agent.speaks.map(([version]) => version))] : [agent.version]);
const gauges = (agent) => agent.limits.filter((it) => it.whose === "agent");
const flowing = (text) => text.replace(/\s+/g, " ").trim(); // line breaks are usual in a card, so they are not spelled out
const tally = (value, style) => h(value ? `span${style}` : "span.quiet", number(value));

const table = new Table("agents", {
  noun: "agent",
  hint: "Name, skill or health",
  size: 20,
  sorted: "Health",
  key: (it) => it.id,
  record: (it) => ({
    agent: it.id,
    name: it.name,
    health: HEALTH[it.health],
    cause: it.cause,
    speaks: versions(it).join(" "),
    calls: it.calls,
    calls_in_0_3: it.v0,
    refused: it.refused,
    failed: it.failed,
    agent_errors: it.agent_errors,
    description: it.description,
    skills: it.skills.map((skill) => skill.name || skill.id).join("; "),
  }),
  columns: [
    { title: "Agent", style: ".name.agent", sort: (it) => it.id, cell: about, text: aboutText },
    { title: "Health", style: ".wide.health", sort: (it) => ORDER.indexOf(it.health), cell: health },
    { title: "Speaks", style: ".half", cell: speaks },
    { title: "Calls, 10 min", style: ".half", sort: (it) => it.calls, cell: (it) => [h("div.split", trend(it.trend), number(it.calls))] },
    { title: "In 0.3", style: ".number", sort: (it) => it.v0 / (it.v0 + it.v1 || 1), cell: (it) => [percent(it.v0, it.v0 + it.v1)] },
    { title: "Refused", style: ".number", sort: (it) => it.refused, cell: (it) => [tally(it.refused, "")] },
    {
      title: "Failed",
      style: ".number",
      sort: (it) => it.failed,
      cell: (it) => [tally(it.failed, ".bad"), it.agent_errors && h("small", `+${counted(it.agent_errors, "error")}`)],
    },
    {
      title: "Limits",
      note: "all processes",
      style: ".limits",
      sort: (it) => fullest(gauges(it)),
      cell: limits,
    },
  ],
});

function draw() {
  table.show(configured.map((it) => ({ description: "", skills: [], ...it, ...cards.get(it.id) })), "No agent is configured.");
}

export function showCards(facts) {
  cards = new Map(facts.cards.map((it) => [it.id, it]));
  draw();
}

export function showAgents({ agents }) {
  configured = agents.toSorted((a, b) => byName(a.id, b.id));
  draw();
  const counts = ORDER.toReversed().map((health) => [health, agents.filter((it) => it.health === health).length]);
  const words = counts.filter(([, count]) => count).map(([health, count]) => `${number(count)} ${["idle", "pending"].includes(health) ? "with " : ""}${HEALTH[health].toLowerCase()}`);
  say("agents-count", words.join(", "));
}

/** The start of the description. The whole of a long one, and the skills, open on demand. */
function about({ id, name, description, skills }) {
  const text = flowing(description);
  const characters = [...text];
  const long = characters.length > BRIEF_CHARACTERS;
  const brief = long ? `${characters.slice(0, BRIEF_CHARACTERS).join("").trimEnd()}…` : text;
  const more = [long && "Description", skills.length && counted(skills.length, "skill")].filter(Boolean).join(" and ");
  return [
    foreign(id),
    name && h("small.title", foreign(name)),
    brief && h("small", foreign(brief)),
    more && h("details", h("summary", more), long && h("small", foreign(text)), skills.length && h("ul.skills", ...skills.map(skill))),
  ];
}

function aboutText({ id, name, description, skills }) {
  return [id, name, description, ...skills.flatMap((it) => [it.name || it.id, it.description, ...it.tags])];
}

function skill({ id, name, description, tags }) {
  return h("li", foreign(name || id), description && h("small", foreign(flowing(description))), tags.length && h("small", "Tags: ", foreign(tags.join(", "))));
}

function health(agent) {
  const since = agent.age >= 60 && agent.health !== "idle" && h("span.quiet", `last call ${ago(agent.age)}`);
  const replicas = agent.replicas.toSorted((a, b) => a.up - b.up).map(replica);
  return [
    h("div.split", h(`span.state.${agent.health}`, HEALTH[agent.health]), since),
    agent.reason && h("small.cause", h("strong", inWords(agent.reason)), agent.cause && ": ", ...prose(agent.cause)),
    replicas.length && few("replicas", replicas, "replica"),
  ];
}

function replica({ origin, weight, up, open }) {
  const facts = [!up && "down", weight ? `weight ${number(weight)}` : "draining", open && `${number(open)} open`].filter(Boolean);
  return h(`li.state.${up ? (weight ? "up" : "idle") : "down"}`, h("span", foreign(origin.replace(/^https?:\/\//, "")), " ", h("span.facts", facts.join(", "))));
}

function speaks(agent) {
  if (versions(agent)[0] === "auto") return [h("span.quiet", "Not known yet")];
  const bindings = new Set(agent.speaks.map(([, binding]) => BINDINGS[binding]));
  const how = [...bindings, ...(agent.version === "auto" ? [] : ["pinned"])];
  return [...versions(agent).map(tag), h("small.how", how.join(", "))];
}

function trend(slots) {
  const size = slots.length / TREND_BARS;
  const sums = Array.from({ length: TREND_BARS }, (_, at) => slots.slice(at * size, (at + 1) * size).reduce((a, b) => a + b, 0));
  const most = Math.max(1, ...sums);
  return h("span.trend", ...sums.map((sum) => (sum ? sized("i", sum / most) : h("i.none"))));
}

function limits(agent) {
  const each = (whose) => {
    const bounds = agent.limits.filter((it) => it.whose === whose).map(allowance);
    return bounds.length && h("small", `Each ${whose}: ${bounds.join(", ")}`);
  };
  const special = agent.special_clients && h("small", `Other figures for ${counted(agent.special_clients, "client")}`);
  const lines = [...gauges(agent).map(gauge), each("caller"), each("client"), special].filter(Boolean);
  return lines.length ? lines : [h("span.quiet", "No limit")];
}
