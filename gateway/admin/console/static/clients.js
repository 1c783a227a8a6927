// Who still sends 0.3, and whom each sunset would cut off.

import { byId, counted, few, fill, foreign, h, keyed, link, number, percent, say, sized, tag } from "./elements.js";
import { fullest, gauge } from "./limits.js";
import { Table } from "./table.js";
import { DAY, ago, iso, moment, utcDayAndYear } from "./times.js";

let now = 0;

const seen = (time) => (time ? [ago(now - time), h("small", moment(time))] : ["–"]);
const agentItem = ([agent, v0]) => h(v0 ? "li.v0" : "li", foreign(agent), v0 > 0 && h("b", " 0.3"));

const table = new Table("clients", {
  noun: "client",
  hint: "Client or agent",
  sorted: "Calls in 0.3",
  key: (it) => it.client,
  keeps: (it, choice) => choice === "all" || it.v0 > 0,
  record: (it) => ({
    client: it.client,
    calls_in_0_3: it.v0,
    calls_in_1_0: it.v1,
    last_in_0_3: iso(it.last_v0),
    last_seen: iso(it.last_seen),
    agents_in_0_3: it.agents.filter(([, v0]) => v0).map(([agent]) => agent).join(" "),
    agents: it.agents.map(([agent]) => agent).join(" "),
  }),
  columns: [
    { title: "Client", style: ".name.client", sort: (it) => it.client, cell: (it) => [foreign(it.client)] },
    { title: "Agents", style: ".wide", cell: (it) => [few("chips", it.agents.toSorted((a, b) => !a[1] - !b[1]).map(agentItem), "agent")] },
    { title: "Calls in 0.3", style: ".half.number", sort: (it) => it.v0, cell: (it) => [number(it.v0)] },
    {
      title: "Of its calls",
      style: ".half",
      sort: (it) => it.v0 / (it.v0 + it.v1),
      cell: ({ v0, v1 }) => [h("div.split", sized("span.meter.mix", v0 / (v0 + v1)), percent(v0, v0 + v1))],
    },
    { title: "Last in 0.3", style: ".half.number", sort: (it) => it.last_v0, cell: (it) => seen(it.last_v0) },
    { title: "Last seen", style: ".half.number", sort: (it) => it.last_seen, cell: (it) => seen(it.last_seen) },
    { title: "Quotas", style: ".limits", sort: (it) => fullest(it.quotas), cell: quotas },
  ],
});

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
  table.show(clients, failed ? usage.message : clients.length ? "No client has sent 0.3 in the last 30 days." : "No calls are recorded yet.");
  say("clients-count", failed ? "" : `${number(behind)} of ${number(clients.length)} sent 0.3 in 30 days`);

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
