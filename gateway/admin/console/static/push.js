// The backlog of push notifications. The card shows only while there is something to say.

import { byId, counted, number, say } from "./elements.js";

const DROPPED = {
  expired: "not accepted within a day",
  task_lost: "no longer followed, without an outcome",
  gone: "ended with their webhook",
  withheld: "withheld",
  collapsed: "replaced by their whole task",
};

function duration(seconds) {
  if (seconds < 120) return counted(Math.round(seconds), "second");
  return seconds < 7200 ? counted(Math.round(seconds / 60), "minute") : counted(Math.round(seconds / 3600), "hour");
}

export function showPush({ push: { waiting, oldest_seconds: oldest, followed, dropped } }) {
  const givenUp = Object.keys(DROPPED).filter((it) => dropped[it]).map((it) => `${number(dropped[it])} ${DROPPED[it]}`);
  byId("push").hidden = !(waiting || followed || givenUp.length);
  say("push-waiting", number(waiting));
  say("push-caption", `waiting${waiting ? `, the oldest for ${duration(oldest)}` : ""}. ${counted(followed, "task")} followed.`);
  say("push-dropped", givenUp.length ? `Given up by this process: ${givenUp.join("; ")}.` : "This process has given nothing up.");
}
