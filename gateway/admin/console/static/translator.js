// The pane that shows pasted text in the other dialect. The gateway does the translating.

import { Outage, ask } from "./api.js";
import { button, byId, fill, foreign, h, prose, tag } from "./elements.js";

const TYPING_PAUSE = 200;
const LINES_AROUND = 4;
const CHARACTERS_AROUND = 120;
const pretty = (value) => JSON.stringify(value, null, 2);
const reply = (result) => ({ jsonrpc: "2.0", id: 1, result });
const ids = { taskId: "t1", contextId: "c1" };
const EXAMPLES = {
  "0.3 request": pretty({
    jsonrpc: "2.0",
    id: 1,
    method: "message/send",
    params: { message: { kind: "message", messageId: "m1", role: "user", priority: "high", parts: [{ kind: "text", text: "Hello" }] } },
  }),
  "1.0 reply": pretty(reply({
    task: {
      id: "t1",
      contextId: "c1",
      status: { state: "TASK_STATE_COMPLETED" },
      artifacts: [{ artifactId: "a1", parts: [{ url: "https://example.com/q3.pdf", mediaType: "application/pdf" }] }],
    },
  })),
  "1.0 stream": [
    { task: { id: "t1", contextId: "c1", status: { state: "TASK_STATE_WORKING" } } },
    { artifactUpdate: { ...ids, artifact: { artifactId: "a1", parts: [{ text: "Hello" }] } } },
    { statusUpdate: { ...ids, status: { state: "TASK_STATE_INPUT_REQUIRED" } } },
  ].map((event) => `data: ${JSON.stringify(reply(event))}`).join("\n\n"),
};
const source = byId("source");
let latest = 0;
let timer;
let interrupted = false;

async function translate() {
  const mine = ++latest;
  const path = `translate?from=${byId("from").value}`;
  const failed = (error) => ({ problem: error.message || "The console is locked.", outage: error instanceof Outage });
  interrupted = false;
  const pasted = source.value;
  const result = pasted.trim() ? await ask(path, pasted).catch(failed) : {};
  if (mine !== latest) return;
  interrupted = Boolean(result.outage);
  show(result, pasted);
}

/** Called whenever the gateway has answered, so that the notice of an outage does not outlast it. */
export function resumeTranslator() {
  if (interrupted) translate();
}

/** The lines around a position, with its character marked, and a button that selects it. `column` counts code points. */
function excerpt(pasted, line, column) {
  const lines = pasted.split("\n");
  const characters = [...(lines[line - 1] ?? "")];
  const before = characters.slice(0, column - 1).join("");
  const [marked = "", ...after] = characters.slice(column - 1);
  const head = (text) => (text.length > CHARACTERS_AROUND ? `${text.slice(0, CHARACTERS_AROUND)}…` : text);
  const tail = (text) => (text.length > CHARACTERS_AROUND ? `…${text.slice(-CHARACTERS_AROUND)}` : text);
  const first = Math.max(1, line - LINES_AROUND);
  const rows = lines.slice(first - 1, line + LINES_AROUND).map((text, at) => {
    const content = first + at === line ? [tail(before), h("mark", marked || " "), head(after.join(""))] : [head(text)];
    return h("span.line", h("span.quiet", String(first + at)), h("span", ...content));
  });
  const go = button(`Go to line ${line}, column ${column}`, () => {
    const start = lines.slice(0, line - 1).reduce((sum, it) => sum + it.length + 1, before.length);
    // A browser scrolls to the caret when a field gains focus, but not to a selection.
    source.setSelectionRange(start, start);
    source.focus();
    source.setSelectionRange(start, start + marked.length);
  });
  return [h("span.excerpt", ...rows), go];
}

function show({ problem, outage, line, column, what, source: from, target, text, note, lost }, pasted) {
  const shown = problem ? [h("span.bad", ...prose(problem)), ...(line ? excerpt(pasted, line, column) : [])] : [text ?? ""];
  byId("target").replaceChildren(...shown);
  const otherwise = outage ? "Waiting for the gateway" : problem ? "Cannot be translated" : "In the other dialect";
  const verdict = what ? h("span", "The ", tag(from), ` ${what}, in `, tag(target)) : h("span", otherwise);
  fill(byId("verdict"), [verdict]);
  const losses = lost?.length === 0 ? [h("li.state.up", "Nothing was lost.")] : (lost ?? []).map(loss);
  fill(byId("losses"), [...losses, ...(note ? [h("li.state.idle", note)] : [])]);
}

function loss({ name, count, explanation, fields }) {
  const named = fields.flatMap((field) => [h("code", foreign(field)), " "]);
  const kind = h("span.quiet", ...prose(`${explanation}.`), ` (${name}${count > 1 ? `, ${count} times` : ""})`);
  return h("li.state.degraded", h("span", h("strong", "Lost: "), ...named, kind));
}

function load(text) {
  source.value = text;
  byId("from").value = "";
  translate();
}

export function startTranslator() {
  for (const [name, text] of Object.entries(EXAMPLES)) byId("examples").append(button(name, () => load(text)));
  load(source.value || Object.values(EXAMPLES)[0]);
}

source.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(translate, TYPING_PAUSE);
});
byId("from").addEventListener("change", translate);
