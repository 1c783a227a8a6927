// The page's life: asking for the token, refreshing while the tab is visible, and saying when figures are stale.

import { showAgents, showCards } from "./agents.js";
import { Locked, ask, forgetToken, hasToken, keepToken } from "./api.js";
import { showDays, showRecent } from "./chart.js";
import { showClients } from "./clients.js";
import { byId, counted, fill, foreign, h, link, number, say } from "./elements.js";
import { showFailures } from "./failures.js";
import { showPush } from "./push.js";
import { clock } from "./times.js";
import { resumeTranslator, startTranslator } from "./translator.js";
import { showUnapplied } from "./unapplied.js";

// A feed is stale once its next answer is this late. Waiting for a request to fail would miss one that hangs.
const GRACE = 3000;
const TITLE = document.title;
const LOCK_REASON = "a2a-gateway-lock-reason";
const feeds = [
  { path: "overview", pause: 2000, cards: ["held", "agents", "push"], show: showOverview },
  { path: "failures", pause: 3000, cards: ["failures"], show: showFailures },
  // Before its first answer it shows why there is none. Later, what it last showed stays, marked stale.
  { path: "usage", pause: 6000, cards: ["share", "sunsets", "clients"], show: showUsage, showsErrors: true },
  { path: "cards", pause: 15_000, cards: [], show: showCards },
];
const [overview] = feeds;
let readerMoved = false;

function showOverview(facts) {
  showServices(facts);
  showRecent(facts);
  showUnapplied(facts);
  showAgents(facts);
  showPush(facts);
  resumeTranslator();
}

function showUsage(usage) {
  showDays(usage);
  showClients(usage);
}

function showServices({ store, issuers, agents, held_back: held, unapplied }) {
  const service = (state, ...words) => h(`li.state.${state}`, h("span", ...words));
  const down = Object.keys(issuers).filter((name) => !issuers[name]);
  const count = Object.keys(issuers).length;
  const troubled = agents.filter((it) => ["down", "failing"].includes(it.health)).length;
  fill(byId("services"), [
    troubled && service("down", link("#agents", `${counted(troubled, "agent")} in trouble`)),
    unapplied.failed.length && service("down", link("#held", "Reload failed")),
    unapplied.missing_secrets.length && service("degraded", link("#held", "Secret missing")),
    unapplied.need_restart.length && service("degraded", link("#held", "Restart needed")),
    held.length && service("degraded", link("#held", `${number(held.length)} held back`)),
    service(store.up ? "up" : "down", `${store.kind} ${store.up ? "up" : "down"}`),
    ...down.map((name) => service("down", "No keys from ", foreign(name))),
    count && !down.length && service("up", count > 1 ? `${count} issuers up` : "Issuer up"),
  ].filter(Boolean));
}

function markStale() {
  if (document.hidden && overview.updated) return; // a hidden tab asks for nothing
  const isStale = ({ updated, pause }) => Date.now() - updated > pause + GRACE;
  const stale = isStale(overview);
  for (const feed of feeds) for (const card of feed.cards) byId(card).classList.toggle("stale", stale || isStale(feed));
  byId("services").hidden = stale;
  document.title = stale ? `Stale: ${TITLE}` : TITLE;
  const trouble = stale ? `Stale: these figures are from ${clock(overview.updated / 1000)}. ${overview.problem || "The gateway has not answered since."}` : "";
  say("trouble", overview.updated ? trouble : overview.problem);
}

/** Why the gateway refused a browser that did not just type a token. */
function whyLocked(locked) {
  if (locked.message) return locked.message;
  if (hasToken()) return "The gateway no longer accepts the token that you entered. It has probably been changed.";
  return overview.updated ? "The gateway's configuration now sets a token." : "";
}

function lock(reason) {
  sessionStorage.setItem(LOCK_REASON, reason);
  forgetToken();
  location.reload(); // so that nothing of what was shown stays in the page
}

async function refresh(feed) {
  const answer = await ask(feed.path).catch((error) => error);
  if (answer instanceof Locked) throw answer;
  const failed = answer instanceof Error;
  if (!failed || (feed.showsErrors && !feed.updated)) feed.show(answer);
  Object.assign(feed, failed ? { problem: answer.message } : { problem: "", updated: Date.now() });
  markStale();
}

/** Resolves after `pause`, or when the tab comes back into view. It does not while the tab is hidden. */
function rest(pause) {
  return new Promise((resolve) => {
    const wake = () => {
      if (document.hidden) return;
      document.removeEventListener("visibilitychange", wake);
      resolve();
    };
    document.addEventListener("visibilitychange", wake);
    setTimeout(wake, pause);
  });
}

/** The browser looked for the address's card while it was hidden, and each card that fills up moves those below it. */
function revealLinkedCard() {
  if (!readerMoved && location.hash) byId(location.hash.slice(1))?.scrollIntoView();
}

async function follow(feed) {
  if (!feed.updated) await refresh(feed);
  revealLinkedCard();
  for (;;) {
    await rest(feed.pause);
    await refresh(feed);
  }
}

async function unlock({ typed }) {
  const earlier = sessionStorage.getItem(LOCK_REASON);
  sessionStorage.removeItem(LOCK_REASON);
  try {
    await refresh(overview);
    while (!overview.updated) await rest(overview.pause).then(() => refresh(overview));
  } catch (locked) {
    if (!(locked instanceof Locked)) throw locked;
    say("trouble", "");
    say("gate-problem", typed ? locked.message || "That is not the token." : earlier || whyLocked(locked));
    forgetToken();
    byId("gate").hidden = false;
    return byId("token").focus();
  }
  const asked = !byId("gate").hidden;
  byId("gate").hidden = true;
  byId("main").hidden = byId("nav").hidden = false;
  byId("lock").hidden = !hasToken();
  if (asked) byId("main").focus({ preventScroll: true });
  for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, () => (readerMoved = true), { once: true });
  startTranslator();
  setInterval(markStale, 500);
  Promise.all(feeds.map(follow)).catch((error) => (error instanceof Locked ? lock(whyLocked(error)) : reportError(error)));
}

byId("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  const trying = hasToken();
  keepToken(byId("token").value);
  byId("token").value = "";
  if (!trying) unlock({ typed: true });
});
byId("lock").addEventListener("click", () => lock(""));
unlock({ typed: false });
