// What the configuration's files say that is not in force, and why.

import { byId, few, fill, foreign, h, prose } from "./elements.js";

const item = (subject, effect, problems) => problems.length && h("li", h("strong", subject), " ", effect, ...problems.map((it) => h("p.quiet", ...prose(it))));

function heldBack({ name, problem, serving }) {
  const effect = serving ? "is served from its last good entry" : name.includes("/") ? "has changes that are not applied" : "is not served";
  return item(foreign(name), effect, [problem]);
}

export function showUnapplied({ unapplied, held_back: held }) {
  const items = [
    item("The latest reload failed,", "so the last good configuration stays in force", unapplied.failed),
    item("A secret is missing,", "so its setting keeps its last value", unapplied.missing_secrets),
    item("A restart is needed", "to change these keys", unapplied.need_restart.map((key) => `\`${key}\``)),
    ...held.map(heldBack),
  ].filter(Boolean);
  byId("held").hidden = !items.length;
  fill(byId("held-rows"), [few("entries", items, "item")]);
}
