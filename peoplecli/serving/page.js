"use strict";
// Whatever comes from the model or the user is added as text, never as markup.
const byId = (id) => document.getElementById(id);
const { target, coverage, mostBytes } = document.body.dataset;
const SHOWN = 8;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const amount = (value, signDisplay) => value.toLocaleString(undefined, Math.abs(value) >= 1000
  ? { maximumFractionDigits: 0, signDisplay } : { maximumSignificantDigits: 4, signDisplay });
const percent = (share) =>
  share < 0.005 ? "under 1%" : share >= 0.995 ? "over 99%" : `${Math.round(100 * share)}%`;
const points = (share) => (100 * share).toLocaleString(undefined,
  { minimumFractionDigits: 1, maximumFractionDigits: 1, signDisplay: "exceptZero" });
const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
const shortened = (text) => (text.length > 60 ? `${text.slice(0, 57)}...` : text);
const warnings = (texts) => texts.map((text) => make("p", "warning", text));

// Resolves to the response, or rejects with the server's refusal.
async function post(path, parameters, body) {
  let response;
  try {
    response = await fetch(`${path}?${new URLSearchParams(parameters)}`, { method: "POST", body });
  } catch {
    throw { error: "The server did not answer. Is it still running?" };
  }
  if (response.ok) return response;
  throw await response.json().catch(() => ({ error: `The server failed (${response.status}).` }));
}

// Runs only the latest request's `show`, so that a slow answer cannot replace a newer one.
function latestOnly() {
  let turn = 0;
  return async (work, show, refuse) => {
    const own = ++turn;
    const finish = await work.then((found) => () => show(found), (why) => () => refuse(why));
    if (own === turn) finish();
  };
}

async function fileIn(response) {
  const header = (name) => decodeURIComponent(response.headers.get(name));
  return {
    name: header("Content-Disposition").replace(/^.*?''/, ""),
    rows: Number(header("X-Rows")),
    notes: response.headers.has("X-Warnings") ? JSON.parse(response.headers.get("X-Warnings")) : [],
    address: URL.createObjectURL(await response.blob()),
  };
}

const linkTo = (file) =>
  Object.assign(make("a", "button", `Download ${file.name}`), { href: file.address, download: file.name });

// One case.

const fields = [...document.querySelectorAll("[data-column]")];
const answer = byId("answer");
const invitation = answer.firstElementChild;
const inTurn = latestOnly();

function bar(label, start, length, figure, className) {
  const fill = make("span", className);
  Object.assign(fill.style, { marginLeft: `${100 * start}%`, width: `${100 * length}%` });
  return make("li", "", make("span", "", ...label), make("span", "track", fill), make("span", "", figure));
}

function reasons(found) {
  const isClass = found.chances.length > 0;
  const largest = Math.abs(found.reasons[0][2]);
  const shown = found.reasons.filter(([, , effect]) => Math.abs(effect) > largest / 100).slice(0, SHOWN);
  const start = isClass
    ? `For a typical case, the chance of ${found.prediction} is ${percent(found.baseline)}.`
    : `A typical case gets ${amount(found.baseline)}.`;
  const bars = shown.map(([name, value, effect]) => {
    const length = Math.abs(effect) / largest / 2;
    const figure = isClass ? points(effect) : amount(effect, "exceptZero");
    const label = [make("b", "", name), " ", value === "" ? make("i", "", "not known") : shortened(value)];
    return bar(label, effect < 0 ? 0.5 - length : 0.5, length, figure, effect < 0 ? "against" : "");
  });
  return [
    make("h3", "", "Why"),
    make("p", "hint", `${start} These values move it most${isClass ? ", in percentage points" : ""}.`),
    make("ul", "bars reasons", ...bars),
  ];
}

function showAnswer(found) {
  const isClass = found.chances.length > 0;
  const parts = [
    make("p", "hint", `Predicted ${target}`),
    make("p", "prediction", isClass ? found.prediction : amount(found.prediction)),
  ];
  if (found.low !== null) {
    const range = `${amount(found.low)} and ${amount(found.high)}`;
    parts.push(make("p", "", "Likely between ", make("b", "", range), `. About ${percent(coverage)} of true values fall in such a range.`));
  }
  if (isClass) {
    const chances = found.chances.filter(([label], at) => at < SHOWN || label === found.prediction);
    parts.push(make("ul", "bars chances", ...chances.map(([label, p]) => bar([label], 0, p, percent(p)))));
    if (found.chances[0][0] !== found.prediction) {
      parts.push(make("p", "hint", `The model's owner has set it to answer ${found.prediction} at this chance, though that is not the likeliest.`));
    }
  }
  answer.replaceChildren(...parts, ...warnings(found.warnings), ...reasons(found));
  answer.classList.remove("stale");
  answer.focus();
}

function showRefusal(refusal) {
  answer.replaceChildren(invitation);
  const field = fields.find((each) => each.dataset.column === refusal.column);
  if (!field) return byId("case-error").append(refusal.error);
  field.setAttribute("aria-invalid", "true");
  byId(`${field.id}-error`).append(`This ${refusal.cause}`);
  field.focus();
}

function clearErrors() {
  for (const field of fields) field.removeAttribute("aria-invalid");
  for (const error of document.querySelectorAll("#case .error")) error.replaceChildren();
}

byId("case").addEventListener("submit", (event) => {
  event.preventDefault();
  clearErrors();
  const unfinished = fields.find((field) => field.validity.badInput || field.validity.valueMissing);
  if (unfinished) {
    const cause = unfinished.validity.badInput ? "is not complete. Finish it, or clear it." : "is needed.";
    return showRefusal({ column: unfinished.dataset.column, cause });
  }
  answer.classList.add("stale");
  const record = Object.fromEntries(fields.map((field) => [field.dataset.column, field.value]));
  inTurn(post(location.pathname, {}, JSON.stringify(record)).then((r) => r.json()), showAnswer, showRefusal);
});
byId("case").addEventListener("input", () => answer.classList.toggle("stale", !invitation.isConnected));
byId("case").addEventListener("reset", () => {
  clearErrors();
  answer.replaceChildren(invitation);
  answer.classList.remove("stale");
});

// A whole file.

const scored = byId("scored");
const fileInTurn = latestOnly();

function showScored(file) {
  const link = linkTo(file);
  scored.replaceChildren(make("p", "", `Scored ${counted(file.rows, "row")}.`), ...warnings(file.notes), link);
  link.click();
}

function showBadFile({ error, bad_rows: count, rows }) {
  if (!rows) return scored.replaceChildren(make("p", "error", error));
  const items = rows.map(({ line, column, cause }) =>
    make("li", "", `Line ${line}: `, ...(column === null ? [] : [make("b", "", column), " "]), cause));
  if (count > rows.length) items.push(make("li", "", `and ${(count - rows.length).toLocaleString()} more`));
  const text = `Nothing was scored, because ${counted(count, "row")} cannot be read. Correct the file, and choose it again.`;
  scored.replaceChildren(make("p", "error", text), make("ul", "", ...items));
}

function score(file) {
  if (!file) return;
  if (file.size > mostBytes) {
    return showBadFile({ error: `${file.name} is over ${mostBytes >> 20} MB. Split it into smaller files.` });
  }
  scored.replaceChildren(make("p", "", `Scoring ${file.name}...`));
  const parameters = { name: file.name };
  if (coverage) parameters.coverage = coverage;
  if (byId("with-reasons").checked) parameters.reasons = 3;
  fileInTurn(post("score", parameters, file).then(fileIn), showScored, showBadFile);
}

byId("file").addEventListener("change", ({ target: input }) => {
  score(input.files[0]);
  input.value = ""; // So that a corrected file of the same name counts as a change.
});
// A file that misses the box would otherwise be opened in place of this page.
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files") || event.target.id === "plan") return;
    event.preventDefault();
    byId("drop").classList.toggle("over", kind === "dragover");
    if (kind === "drop") {
      score(event.dataTransfer.files[0]);
      scored.scrollIntoView({ block: "nearest" });
    }
  });
}

// The forecast of a model of series.

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function chart(rows) {
  const values = rows.flatMap((row) => row.slice(1));
  const top = values.reduce((a, b) => Math.max(a, b), 0);
  const bottom = values.reduce((a, b) => Math.min(a, b), 0);
  const drawn = rows.length > 1 ? rows : [rows[0], rows[0]];
  const line = (column) =>
    drawn.map((row, at) => `${at / (drawn.length - 1)},${(top - row[column]) / (top - bottom || 1)}`);
  const label = "The forecast and its range, as in the table";
  return make("div", "chart",
    make("div", "heights hint", make("span", "", amount(top)), make("span", "", amount(bottom))),
    shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": label },
      shape("polygon", { points: [...line(2), ...line(3).reverse()].join(" ") }),
      shape("polyline", { points: line(1).join(" ") })),
    make("div", "periods hint", make("span", "", rows[0][0]), make("span", "", rows.at(-1)[0])));
}

function table(rows) {
  const row = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  const body = make("tbody", "");
  const largest = rows.reduce((most, [, forecast]) => Math.max(most, Math.abs(forecast)), 1e-9);
  const digits = Math.max(3 - Math.floor(Math.log10(largest)), 0);
  const { format } = new Intl.NumberFormat(undefined, { minimumFractionDigits: digits, maximumFractionDigits: digits });
  for (const [period, ...numbers] of rows) body.append(row("td", [period, ...numbers.map(format)]));
  const head = make("thead", "", row("th", ["Period", "Forecast", "Low", "High"]));
  return Object.assign(make("div", "rows", make("table", "", head, body)), { tabIndex: 0 });
}

function showForecast({ series, warnings: notes }) {
  const choice = Object.assign(make("select", ""), { id: "series" });
  for (const [name] of series) choice.append(new Option(name));
  choice.selectedIndex = Math.max(Math.min(byId("series")?.selectedIndex ?? 0, series.length - 1), 0);
  const outlook = make("div", "outlook");
  choice.onchange = () => outlook.replaceChildren(...[chart, table].map((draw) => draw(series[choice.selectedIndex][1])));
  choice.onchange();
  const label = Object.assign(make("label", "", "Series"), { htmlFor: "series" });
  byId("forecasts").replaceChildren(
    ...(series[0][0] === "" ? [] : [make("div", "field", label, choice)]),
    outlook,
    make("p", "hint", `About ${percent(coverage)} of true values are expected between low and high.`),
    ...warnings(notes));
}

const forecastInTurn = latestOnly();
byId("forecast")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const [plan] = byId("plan")?.files ?? [];
  const format = event.submitter?.value;
  const refuse = ({ error }) => {
    byId("forecast-error").replaceChildren(error);
    byId("forecasts").replaceChildren();
  };
  byId("forecast-error").replaceChildren();
  if (byId("plan") && !plan) return refuse({ error: "Choose your plan first." });
  const parameters = { ahead: byId("ahead").value.trim(), name: plan?.name ?? "" };
  forecastInTurn(post("forecast", parameters, plan).then((r) => r.json()), showForecast, refuse);
  if (format) post("forecast", { ...parameters, format }, plan).then(fileIn).then((file) => linkTo(file).click(), refuse);
});
if (!byId("plan")) byId("forecast")?.requestSubmit();
