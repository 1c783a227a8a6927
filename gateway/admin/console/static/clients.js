// Who still sends 0.3, and whom each sunset would cut off.

import { byId, byName, counted, few, fill, foreign, h, keyed, link, number, percent, say, sized, tag } from "./elements.js";
import { fullest, gauge } from "./limits.js";
import { Table } from "./table.js";
import { DAY, ago, iso, moment, utcDayAndYear } from "./times.js";

let now = 0;

const seen = (time) => (time ? [ago(now - time), h("small", moment(time))] : ["–"]);

// A client's `uses` are the lines of `a2a-gateway callers`: one for each agent and dialect, the latest first.
const isOld = (use) => use.dialect !== "1.0";
const usesIn = (client, dialect) => client.uses.filter((it) => it.dialect === dialect);
const callsIn = (client, dialect) => usesIn(client, dialect).reduce((sum, it) => sum + it.calls, 0);
const lastIn = (client, dialect) => usesIn(client, dialect)[0]?.last_seen ?? 0;
const agentsOf = (uses) => [...new Set(uses.map((it) => it.agent))].sort(byName).join(" ");

/** The client with only the agents that it called in 0.3 or 0.2, so that filtering by an agent finds who did that. */
function narrowed(client) {
  const behind = new Set(client.uses.filter(isOld).map((it) => it.agent));
  const only = (items) => items.filter((it) => behind.has(it.agent));
  return { ...client, uses: only(client.uses), quotas: only(client.quotas) };
}

const table = new Table("clients", {
  noun: "client",
  hint: "Client or agent",
  sorted: "Calls in 0.3",
  key: (it) => it.client,
  choose: (rows, choice) => (choice === "all" ? rows : rows.filter((it) => it.v0).map(narrowed)),
  record: (it) => ({
    client: it.client,
    calls_in_0_3: callsIn(it, "0.3"),
    calls_in_1_0: it.v1,
    last_in_0_3: iso(lastIn(it, "0.3")),
    last_seen: iso(it.last_seen),
    agents_in_0_3: agentsOf(usesIn(it, "0.3")),
    agents: agentsOf(it.uses),
    calls_in_0_2: callsIn(it, "0.2"),
    last_in_0_2: iso(lastIn(it, "0.2")),
    agents_in_0_2: agentsOf(usesIn(it, "0.2")),
    last_seen_by_agent: it.uses.map((use) => `${use.agent} ${use.dialect} ${iso(use.last_seen)}`).join("; "),
  }),
  columns: [
    { title: "Client", style: ".name.client", sort: (it) => it.client, cell: (it) => [foreign(it.client)] },
    { title: "Agents", style: ".wide", cell: agents },
    { title: "Calls in 0.3", style: ".half.number", sort: (it) => it.v0, cell: oldCalls },
    {
      title: "Of its calls",
      style: ".half",
      sort: (it) => it.v0 / (it.v0 + it.v1),
      cell: ({ v0, v1 }) => [h("div.split", sized("span.meter.mix", v0 / (v0 + v1)), percent(v0, v0 + v1))],
    },
    { title: "Last in 0.3", style: ".half.number", sort: (it) => lastIn(it, "0.3"), cell: (it) => seen(lastIn(it, "0.3")) },
    { title: "Last seen", style: ".half.number", sort: (it) => it.last_seen, cell: (it) => seen(it.last_seen) },
    { title: "Quotas", style: ".limits", sort: (it) => fullest(it.quotas), cell: quotas },
  ],
});

function oldCalls(client) {
  const oldest = callsIn(client, "0.2");
  return [number(callsIn(client, "0.3")), oldest && h("small", `+${number(oldest)} in 0.2`)];
}

/** Each agent with a line for each dialect. Those that were called in 0.3 or 0.2 come first. */
function agents(client) {
  const line = ({ dialect, calls, refusals, last_seen: last }) => {
    const counts = `${counted(calls, "call")}${refusals ? `, ${number(refusals)} refused` : ""}`;
    return h("small", tag(dialect), ` ${counts}, `, h("span", `last ${moment(last)}`));
  };
  const sorted = client.uses.toSorted((a, b) => isOld(b) - isOld(a) || byName(a.agent, b.agent));
  const items = [...Map.groupBy(sorted, (it) => it.agent)].map(([agent, uses]) => h("li", foreign(agent), h("div", ...uses.map(line))));
  return [few("uses", items, "agent")];
}

function quotas(client) {
  const sorted = client.quotas.toSorted((a, b) => fullest([b]) - fullest([a]));
  return sorted.length ? [few("quotas", sorted.map((it) => h("li", gauge(it), h("small", "to ", foreign(it.agent)))), "quota")] : ["–"];
}

/** `usage` is an error while the records cannot be read. */
export function showClients(usage) {
  const failed = usage instanceof Error;
  const { by_client: clients = [], sunsets = [] } = failed ? {} : usage;
  now = usage.now;
  const behind = clients.filter((it) => it.v0).length;
  const dialects = clients.some((it) => lastIn(it, "0.2")) ? "0.3 or 0.2" : "0.3";
  say("behind", `Sent ${dialects}`);
  table.show(clients, failed ? usage.message : clients.length ? "No client has sent 0.3 in the last 30 days." : "No calls are recorded yet.");
  say("clients-count", failed ? "" : `${number(behind)} of ${number(clients.length)} sent ${dialects} in 30 days`);

  fill(byId("sunset-rows"), sunsets.toSorted((a, b) => a.date.localeCompare(b.date)).map(sunset));
  say("sunsets-note", failed ? usage.message : "No sunset is set. An agent's “sunset” key ends a dialect on a date.");
  byId("sunsets-note").hidden = sunsets.length > 0;
}

function sunset({ agent, dialect, date, link: notice, excepted, cut_off: clients }) {
  const ends = Date.parse(date) / 1000;
  const days = Math.ceil((ends - now) / DAY);
  const when = days > 0 ? `ends ${utcDayAndYear(ends)}, in ${counted(days, "day")}` : `ended ${utcDayAndYear(ends)}`;
  const effect = `${days > 0 ? "Today it would cut off" : "It cuts off"} ${clients.length ? counted(clients.length, "client") : "no client"}`;
  const client = (it) => h("li", foreign(it.client), h("span.quiet", `${counted(it.calls, "call")}, ${ago(now - it.last_seen)}`));
  return keyed(`${dialect} ${agent}`, h(
    "li",
    h("p", h("strong", foreign(agent)), " ", tag(dialect), ` ${when}. `, notice && link(notice, "Notice")),
    h(`p.state.${clients.length ? "degraded" : "up"}`, effect),
    clients.length && few("ledger", clients.map(client), "client"),
    excepted.length && h("small", "Excepted: ", foreign(excepted.join(", "))),
  ));
}
