// The latest failed calls, with their causes.

import { foreign, h, inWords, number, prose, say } from "./elements.js";
import { Table } from "./table.js";
import { clock, date, iso } from "./times.js";

const STATES = { failed: "failing", agent_error: "degraded", refused: "idle" };
const detail = (...children) => children.every(Boolean) && h("small", ...children);
let kept = 0;

const table = new Table("failures", {
  noun: "call",
  hint: "Request id or cause",
  size: 5,
  sorted: "Time",
  key: (it) => `${it.time} ${it.request_id}`,
  choose: (rows, choice) => rows.filter((it) => it.kind === choice),
  searchesAll: true, // so that a request id is found whatever became of its call
  unmatched: () => `An older call may have aged out: this process keeps only its latest ${kept} for each reason, and none that went well. Search the log for the request id.`,
  record: ({ time, request_id, kind, reason, fault = "", cause, remedy = "", status, code, seconds, agent = "", method = "", replica = "", client = "", caller = "", agent_id = "", dialect = "" }) => (
    { time: iso(time), request_id, kind, reason, fault, cause, remedy, status, code, seconds, agent, method, replica, client, caller, agent_id, dialect }
  ),
  columns: [
    { title: "Time", style: ".half.time", sort: (it) => it.time, cell: (it) => [clock(it.time), h("small", `${date(it.time)}, took ${took(it.seconds)}`)] },
    { title: "Agent", style: ".half.names", sort: (it) => it.agent_id ?? it.agent ?? "", cell: agent },
    { title: "Cause", style: ".wide", sort: (it) => it.reason, cell: cause },
    { title: "Client", style: ".half.names", sort: (it) => it.client ?? "", cell: (it) => [foreign(it.client ?? "–"), it.caller !== it.client && detail(it.caller && foreign(it.caller))] },
    { title: "Request id", style: ".half.id", cell: (it) => [foreign(it.request_id)] },
  ],
});

const took = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${number(Math.round(seconds * 10) / 10)} s`);

/** `agent_id` is the id that was called, where no entry has that name. */
function agent({ agent: entry, agent_id: id, method, dialect }) {
  return [
    foreign(id ?? entry ?? "–"),
    id && entry && h("small", `through “${entry}”`),
    (method || dialect) && h("small", [method, dialect && `in ${dialect}`].filter(Boolean).join(" ")),
  ];
}

function cause(it) {
  const facts = [it.status !== 200 && `status ${it.status}`, it.code, it.replica && `at ${it.replica}`].filter(Boolean);
  return [
    h(`div.state.${STATES[it.kind]}`, h("span", inWords(it.reason), " ", h("span.facts", facts.join(", ")))),
    it.cause && h("small.cause", ...prose(it.cause)),
    it.remedy && h("small.cause", h("strong", "Remedy: "), ...prose(it.remedy)),
  ];
}

export function showFailures({ failures, per_reason }) {
  kept = per_reason;
  table.show(failures, "None since this process started.");
  say("failures-count", `The latest ${kept} for each reason`);
  for (const kind of Object.keys(STATES)) say(`count-${kind}`, number(failures.filter((it) => it.kind === kind).length));
}
