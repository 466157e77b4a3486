"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const cases = data.cases.map(([id, state, op, dtype, ulp, details, severity]) => (
  { id, outcome: data.states[state], op, dtype, ulp, details: details || [], severity: severity ?? Infinity }));
const WORST_FIRST = ["crashed", "timeout", "failed", "refused", "missing", "waived", "passed", "unverified", "unclaimed"];
const MARKS = { crashed: "!", timeout: "!", failed: "×", refused: "r", missing: "○", waived: "w", unverified: "?" };
const MODEL_TAGS = { wrong: "failed", "missing kernels": "missing", "passes with limits": "waived", passes: "passed" };
// A limit that reaches more operators than this has one row for them all.
const BROAD = 12;
const calledByModels = new Set(data.operators.filter(([, called]) => called).map(([op]) => op));
const place = new Map(data.operators.map(([op], index) => [op, index]));
const compare = (a, b) => (a > b) - (a < b);
const byOperator = (a, b) => calledByModels.has(b) - calledByModels.has(a)
  || compare(place.get(a) ?? Infinity, place.get(b) ?? Infinity);
const wordsOf = (input) => input.value.toLowerCase().split(/\s+/).filter(Boolean);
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
function paged(box, items, size, render, from = 0, into = box) {
  into.append(...items.slice(from, from + size).map((item, index) => render(item, from + index)));
  if (items.length <= from + size) return box;
  const more = make("button", "", `Show more (${number(items.length - from - size)} left)`);
  more.onclick = () => { more.remove(); paged(box, items, Math.max(size, 100), render, from + size, into); };
  box.append(more);
  return box;
}

// A heading that begins with # is that of a column of numbers.
function table(box, headings, items, size, cells) {
  const cell = (tag) => (content, column) => make(tag, headings[column][0] === "#" ? "count" : "", content);
  const rows = make("tbody"), head = make("tr", "", ...headings.map((x) => x.replace("#", "")).map(cell("th")));
  box.replaceChildren(make("table", "table", make("thead", "", head), rows));
  paged(box, items, size, (item, index) => make("tr", "", ...cells(item, index).map(cell("td"))), 0, rows);
}

// One line, and the whole text after a click.
function oneLine(text) {
  const box = make("div", "folded", text);
  box.title = text;
  box.onclick = () => box.classList.remove("folded");
  return box;
}

function link(content, select) {
  const button = make("button", "link", content);
  button.onclick = () => { show(select()); $("map-section").scrollIntoView(); };
  return button;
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

function causeRow(cause, index) {
  const [first, ...rest] = cause.cases.map((position) => cases[position]);
  const count = make("span", "dim", ` ${number(cause.cases.length)} case${rest.length ? "s" : ""}`);
  return folded([make("span", `tag ${first.outcome}`, cause.symptom), make("strong", "", cause.title), count], () => [
    make("div", "", make("code", "", first.id)), ...body(first),
    ...cause.spread.map((line) => make("p", "dim", line)),
    ...(rest.length ? [folded(["The other cases"], () => [paged(make("div"), rest, 50, caseRow)])] : []),
  ], index === 0);
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

// The broad limits come first, and then each operator's own: those that models call before the others.
function limitRows() {
  const broad = [], narrow = [];
  for (const [kind, text, count, positions] of data.limits) {
    const reached = positions.map((position) => cases[position]);
    const groups = grouped(reached, (c) => c.op ?? c.id.split("/").slice(0, 2).join("/"));
    const row = (name, own, n, names) => (
      { name, kind, text, own, count: n, words: [...names, kind, text].join("\n").toLowerCase() });
    if (groups.size && groups.size <= BROAD) {
      for (const [name, own] of groups) narrow.push(row(name, own, own.length, [name]));
    } else {
      const operators = new Set(reached.map((c) => c.op).filter(Boolean)).size;
      const name = operators > 1 ? `${number(operators)} operators` : groups.size ? "several tests" : "the whole run";
      broad.push(row(name, reached, count, groups.keys()));
    }
  }
  narrow.sort((a, b) => byOperator(a.name, b.name) || compare(a.name, b.name) || b.count - a.count);
  return [...broad.sort((a, b) => b.count - a.count), ...narrow];
}

function drawLimits(all) {
  const words = wordsOf($("limit-search"));
  const rows = all.filter((row) => words.every((word) => row.words.includes(word)));
  table($("limits"), ["Operator", "Limit", "Dtypes", "#Cases", "Reason"], rows, 8, (row) => {
    const dtypes = new Set(row.own.map((c) => c.dtype));
    const name = place.has(row.name) ? make("code", "", row.name) : row.name;
    return [
      row.own.length ? link(name, () => row.own) : name, row.kind,
      oneLine(data.dtypes.filter((dtype) => dtypes.has(dtype)).join(", ")),
      row.count ? number(row.count) : "", oneLine(row.text),
    ];
  });
}

function drawMap(shown) {
  const rows = grouped(shown.filter((c) => c.op && c.dtype), (c) => c.op);
  const present = new Set(shown.map((c) => c.op && c.dtype)), dtypes = data.dtypes.filter((x) => present.has(x));
  const worst = new Map([...rows].map(([op, own]) => (
    [op, own.reduce((least, c) => (rank[c.outcome] <= rank.failed ? Math.min(least, c.severity) : least), Infinity)])));
  const group = (op) => (worst.get(op) < Infinity ? "Wrong" : calledByModels.has(op) ? "Called by models" : "Others");
  const ordered = [...rows.keys()].sort((a, b) => compare(worst.get(a), worst.get(b)) || byOperator(a, b));
  const line = (op) => {
    const cells = grouped(rows.get(op), (c) => c.dtype), name = make("th", "", op);
    name.title = op;
    return make("tr", "", name, ...dtypes.map((dtype) => {
      if (!cells.has(dtype)) return make("td");
      const { outcome } = cells.get(dtype).reduce((a, b) => (rank[b.outcome] < rank[a.outcome] ? b : a));
      const cell = make("td", outcome, MARKS[outcome] || "");
      cell.title = `${op}, ${dtype}: ${outcome}`;
      cell.onclick = () => list(cells.get(dtype));
      return cell;
    }));
  };
  const bodies = [...grouped(ordered, group)].map(([title, operators]) => {
    const heading = make("th", "group", `${title}: ${number(operators.length)}`);
    heading.colSpan = dtypes.length + 1;
    return make("tbody", "", make("tr", "", heading), ...operators.map(line));
  });
  const head = make("tr", "", make("th"), ...dtypes.map((dtype) => make("th", "", dtype)));
  $("map").replaceChildren(make("thead", "", head), ...bodies);
}

function list(shown) {
  const order = $("by-error").checked ? (a, b) => share(b) - share(a)
    : (a, b) => compare(a.severity, b.severity) || rank[a.outcome] - rank[b.outcome] || byOperator(a.op, b.op);
  $("found").textContent = `${number(shown.length)} of ${number(cases.length)} cases`;
  $("cases").replaceChildren();
  paged($("cases"), [...shown].sort(order), 22, caseRow);
}

function show(shown) {
  drawMap(shown);
  list(shown);
}

function search() {
  const words = wordsOf($("search")), outcome = $("outcome").value;
  show(cases.filter((c) => (!outcome || c.outcome === outcome) && words.every(
    (word) => (c.text ??= [c.id, ...c.details].join("\n").toLowerCase()).includes(word))));
}

// A section that has nothing to show is left out.
function section(name, title, items, draw) {
  $(`${name}-section`).hidden = !items.length;
  $(`${name}-title`).append(`${title}: ${number(items.length)}`);
  draw($(name), items);
}

document.title = `Torchstone: ${data.verdict}`;
$("heading").append(data.heading);
$("verdict").append(data.verdict);
$("verdict").classList.toggle("green", data.status === 0);
$("totals").append(...data.totals.map((line) => make("li", "", line)));
$("notes").append(...data.notes.map((line) => make("li", "", oneLine(line))));
const isRefusal = (cause) => cases[cause.cases[0]].outcome === "refused";
const drawCauses = (box, causes) => paged(box, causes, 8, causeRow);
section("causes", "Causes of failure, the worst first", data.causes.filter((x) => !isRefusal(x)), drawCauses);
section("refusals", "Causes of refusal", data.causes.filter(isRefusal), drawCauses);
section("missing", "Missing kernels", data.missing, (box, kernels) => table(
  box, ["Kernel", "#Cases that need it"], kernels, 8, ([name, count]) => [make("code", "", name), number(count)]));
section("models", "Models", data.models, (box, models) => table(
  box, ["Model", "Verdict", "Cases", "#Calls cut down"], models, 40, ([name, verdict, counts, cut]) => [
    link(name, () => cases.filter((c) => c.id.startsWith("models/") && c.id.endsWith(`/${name}`))),
    make("span", `tag ${MODEL_TAGS[verdict] ?? "unverified"}`, verdict), counts, number(cut)]));
$("replayed").append(`Replayed: ${data.replayed}.`);
const limits = limitRows();
section("limits", "Declared limits", data.limits, () => drawLimits(limits));
$("limit-search").oninput = () => drawLimits(limits);
$("facts").append(...Object.entries(data.facts).map(([key, value]) => make("tr", "", make("th", "", key), make("td", "", value))));
const outcomes = WORST_FIRST.filter((outcome) => cases.some((c) => c.outcome === outcome));
$("outcome").append(...outcomes.map((outcome) => make("option", "", outcome)));
$("legend").append(...outcomes.map((outcome) => make("span", `tag ${outcome}`, outcome)),
  make("span", "dim", "A cell shows its worst case; click it to list them."));
let pending;
$("search").oninput = () => { clearTimeout(pending); pending = setTimeout(search, 120); };
$("outcome").onchange = $("by-error").onchange = search;
search();
