"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const cases = data.cases.map(([id, outcome, op, dtype, ulp, details]) => (
  { id, outcome: data.outcomes[outcome], op, dtype, ulp, details: details || [] }));
const WORST_FIRST = ["crashed", "timeout", "failed", "waived", "passed", "unverified", "unclaimed"];
const MARKS = { crashed: "!", timeout: "!", failed: "×", waived: "w", unverified: "?" };
const rank = Object.fromEntries(WORST_FIRST.map((outcome, index) => [outcome, index]));
const number = (n) => n.toLocaleString("en");
const share = (c) => (c.ulp ? c.ulp[0] / c.ulp[1] : -1);

// Strings become text nodes, so nothing from a backend is ever parsed as HTML.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// Only a page of items is ever built, and the rest on request.
function paged(box, items, size, render, from = 0) {
  box.append(...items.slice(from, from + size).map(render));
  if (items.length <= from + size) return box;
  const more = make("button", "", `Show more (${number(items.length - from - size)} left)`);
  more.onclick = () => { more.remove(); paged(box, items, Math.max(size, 100), render, from + size); };
  box.append(more);
  return box;
}

function folded(summary, fill, open) {
  const box = make("details", "", make("summary", "", ...summary));
  const once = () => { if (box.children.length === 1) box.append(...fill()); };
  box.addEventListener("toggle", once);
  if (open) { box.open = true; once(); }
  return box;
}

function body(c) {
  const parts = [make("pre", "", c.details.join("\n") || "Nothing more to say.")];
  if (Object.hasOwn(data.scripts, c.id)) {
    const copy = make("button", "", "Copy");
    copy.onclick = () => navigator.clipboard.writeText(data.scripts[c.id]);
    parts.push(folded(["Script"], () => [copy, make("pre", "script", data.scripts[c.id])]));
  }
  return parts;
}

function caseRow(c) {
  const summary = [make("span", `tag ${c.outcome}`, c.outcome), make("code", "", c.id)];
  if (c.ulp) {
    const meter = make("meter");
    meter.value = share(c);
    summary.push(meter, make("span", "dim", `${c.ulp[0]} of ${c.ulp[1]} ULP`));
  }
  return folded(summary, () => body(c));
}

function causeRow(cause) {
  const [first, ...rest] = cause.cases.map((position) => cases[position]);
  const count = make("span", "dim", ` ${number(cause.cases.length)} case${rest.length ? "s" : ""}`);
  return folded([make("strong", "", cause.title), count], () => [
    make("div", "", make("code", "", first.id)), ...body(first),
    ...cause.spread.map((line) => make("p", "dim", line)),
    ...(rest.length ? [folded(["The other cases"], () => [paged(make("div"), rest, 50, caseRow)])] : []),
  ], cause === data.causes[0]);
}

function drawMap(shown) {
  const rows = new Map(), columns = new Set();
  for (const c of shown) {
    if (!c.op || !c.dtype) continue;
    if (!rows.has(c.op)) rows.set(c.op, new Map());
    const row = rows.get(c.op), before = row.get(c.dtype);
    if (!before || rank[c.outcome] < rank[before]) row.set(c.dtype, c.outcome);
    columns.add(c.dtype);
  }
  const dtypes = [...columns].sort(new Intl.Collator("en", { numeric: true }).compare);
  const fails = (op) => [...rows.get(op).values()].some((outcome) => rank[outcome] <= rank.failed);
  const lines = [...rows.keys()].sort().sort((a, b) => fails(b) - fails(a)).map((op) => make(
    "tr", "", make("th", "", op), ...dtypes.map((dtype) => {
      const outcome = rows.get(op).get(dtype), cell = make("td", outcome, MARKS[outcome] || "");
      if (!outcome) return cell;
      cell.title = `${op}, ${dtype}: ${outcome}`;
      cell.onclick = () => list(shown.filter((c) => c.op === op && c.dtype === dtype));
      return cell;
    })));
  const head = make("tr", "", make("th"), ...dtypes.map((dtype) => make("th", "", dtype)));
  $("map").replaceChildren(make("thead", "", head), make("tbody", "", ...lines));
}

function list(shown) {
  const order = $("by-error").checked ? (a, b) => share(b) - share(a) : (a, b) => rank[a.outcome] - rank[b.outcome];
  $("found").textContent = `${number(shown.length)} of ${number(cases.length)} cases`;
  $("cases").replaceChildren();
  paged($("cases"), [...shown].sort(order), 22, caseRow);
}

function search() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean), outcome = $("outcome").value;
  const shown = cases.filter((c) => (!outcome || c.outcome === outcome) && words.every(
    (word) => (c.text ??= [c.id, ...c.details].join("\n").toLowerCase()).includes(word)));
  drawMap(shown);
  list(shown);
}

document.title = `Torchstone: ${data.verdict}`;
$("heading").append(data.heading);
$("verdict").append(data.verdict);
$("verdict").classList.toggle("green", data.status === 0);
$("totals").append(...data.totals.map((line) => make("li", "", line)));
$("limits-title").append(data.limits.length ? `Declared limits: ${number(data.limits.length)}` : "No declared limit took effect");
paged($("limits"), data.limits, 8, ([text, reach]) => make("div", "", text, make("span", "dim", ` ${reach}`)));
$("causes-title").append(data.causes.length ? `Causes of failure: ${number(data.causes.length)}` : "No case failed");
paged($("causes"), data.causes, 8, causeRow);
$("facts").append(...Object.entries(data.facts).map(([key, value]) => make("tr", "", make("th", "", key), make("td", "", value))));
$("outcome").append(...WORST_FIRST.map((outcome) => make("option", "", outcome)));
$("legend").append(...WORST_FIRST.map((outcome) => make("span", `tag ${outcome}`, outcome)),
  make("span", "dim", "A cell shows its worst case; click it to list them."));
let pending;
$("search").oninput = () => { clearTimeout(pending); pending = setTimeout(search, 120); };
$("outcome").onchange = $("by-error").onchange = search;
search();
