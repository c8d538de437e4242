"use strict";
// Whatever comes from the model or the user is added as text, never as markup.

const { target, coverage, mostBytes } = document.body.dataset;
const MAX_BARS = 8;
const MAX_VALUE_CHARACTERS = 60;
// A reason is left out if its effect is at most this share of the strongest one's.
const MIN_EFFECT_SHARE = 0.01;
const REASONS_PER_ROW = 3;

// Elements and text.

const byId = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function formatAmount(value, signDisplay) {
  const digits = Math.abs(value) >= 1000
    ? { maximumFractionDigits: 0 }
    : { maximumSignificantDigits: 4 };
  return value.toLocaleString(undefined, { ...digits, signDisplay });
}

function formatPercent(share) {
  if (share < 0.005) return "under 1%";
  if (share >= 0.995) return "over 99%";
  return `${Math.round(100 * share)}%`;
}

// A change in a probability, in percentage points with a sign.
function formatPoints(change) {
  const options = { minimumFractionDigits: 1, maximumFractionDigits: 1, signDisplay: "exceptZero" };
  return (100 * change).toLocaleString(undefined, options);
}

function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

function shortened(text) {
  if (text.length <= MAX_VALUE_CHARACTERS) return text;
  return `${text.slice(0, MAX_VALUE_CHARACTERS - "...".length)}...`;
}

function warningParagraphs(texts) {
  return texts.map((text) => make("p", "warning", text));
}

// Requests.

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

async function postForJson(path, parameters, body) {
  const response = await post(path, parameters, body);
  return response.json();
}

async function postForFile(path, parameters, body) {
  const response = await post(path, parameters, body);
  const disposition = decodeURIComponent(response.headers.get("Content-Disposition"));
  return {
    name: disposition.replace(/^.*?''/, ""), // What follows filename*=UTF-8''
    rows: Number(response.headers.get("X-Rows")),
    warnings: JSON.parse(response.headers.get("X-Warnings") ?? "[]"),
    url: URL.createObjectURL(await response.blob()),
  };
}

// Makes a function that awaits a request, and shows its result or its refusal only if no later
// request has been made. So a slow answer cannot replace a newer one.
function latestOnly(showResult, showRefusal) {
  let latestRequest;
  return async (request) => {
    latestRequest = request;
    const [outcome] = await Promise.allSettled([request]);
    if (request !== latestRequest) return;
    if (outcome.status === "fulfilled") showResult(outcome.value);
    else showRefusal(outcome.reason);
  };
}

function downloadLink(file) {
  const link = make("a", "button", `Download ${file.name}`);
  link.href = file.url;
  link.download = file.name;
  return link;
}

// One case.

const caseForm = byId("case");
const fields = [...document.querySelectorAll("[data-column]")];
const answerCard = byId("answer");
const placeholder = answerCard.firstElementChild;
const showLatestAnswer = latestOnly(showAnswer, showCaseRefusal);

// A row of a bar chart. `start` and `length` are shares of the track's width.
function bar(labelParts, start, length, figure, className) {
  const fill = make("span", className);
  fill.style.marginLeft = `${100 * start}%`;
  fill.style.width = `${100 * length}%`;
  const label = make("span", "", ...labelParts);
  return make("li", "", label, make("span", "track", fill), make("span", "", figure));
}

function reasonsSection(answer) {
  const isClassifier = answer.chances.length > 0;
  const [, , strongestEffect] = answer.reasons[0];
  const largest = Math.abs(strongestEffect);
  const notable = answer.reasons.filter(
    ([, , effect]) => Math.abs(effect) > largest * MIN_EFFECT_SHARE);
  // Bars grow from the middle of the track, and the strongest reaches its end.
  const bars = notable.slice(0, MAX_BARS).map(([name, value, effect]) => {
    const length = Math.abs(effect) / largest / 2;
    const figure = isClassifier ? formatPoints(effect) : formatAmount(effect, "exceptZero");
    const shownValue = value === "" ? make("i", "", "not known") : shortened(value);
    const label = [make("b", "", name), " ", shownValue];
    if (effect < 0) return bar(label, 0.5 - length, length, figure, "against");
    return bar(label, 0.5, length, figure, "");
  });
  const baseline = isClassifier
    ? `For a typical case, the chance of ${answer.prediction} is ${formatPercent(answer.baseline)}.`
    : `A typical case gets ${formatAmount(answer.baseline)}.`;
  const unit = isClassifier ? ", in percentage points" : "";
  return [
    make("h3", "", "Why"),
    make("p", "hint", `${baseline} These values move it most${unit}.`),
    make("ul", "bars reasons", ...bars),
  ];
}

function chancesSection({ chances, prediction }) {
  const shown = chances.filter(([label], rank) => rank < MAX_BARS || label === prediction);
  const bars = shown.map(([label, chance]) => bar([label], 0, chance, formatPercent(chance)));
  const parts = [make("ul", "bars chances", ...bars)];
  const [likeliest] = chances[0];
  if (likeliest !== prediction) {
    const text = `The model's owner has set it to answer ${prediction} at this chance, `
      + "though that is not the likeliest.";
    parts.push(make("p", "hint", text));
  }
  return parts;
}

function rangeParagraph({ low, high }) {
  const range = make("b", "", `${formatAmount(low)} and ${formatAmount(high)}`);
  const meaning = `About ${formatPercent(coverage)} of true values fall in such a range.`;
  return make("p", "", "Likely between ", range, `. ${meaning}`);
}

function showAnswer(answer) {
  const isClassifier = answer.chances.length > 0;
  const parts = [
    make("p", "hint", `Predicted ${target}`),
    make("p", "prediction", isClassifier ? answer.prediction : formatAmount(answer.prediction)),
  ];
  if (answer.low !== null) parts.push(rangeParagraph(answer));
  if (isClassifier) parts.push(...chancesSection(answer));
  parts.push(...warningParagraphs(answer.warnings), ...reasonsSection(answer));
  answerCard.replaceChildren(...parts);
  answerCard.classList.remove("stale");
  answerCard.focus();
}

function showCaseRefusal(refusal) {
  answerCard.replaceChildren(placeholder);
  const badField = fields.find((field) => field.dataset.column === refusal.column);
  if (!badField) {
    byId("case-error").append(refusal.error);
    return;
  }
  badField.setAttribute("aria-invalid", "true");
  byId(`${badField.id}-error`).append(`This ${refusal.cause}`);
  badField.focus();
}

function clearCaseErrors() {
  for (const field of fields) field.removeAttribute("aria-invalid");
  for (const error of caseForm.querySelectorAll(".error")) error.replaceChildren();
}

caseForm.addEventListener("submit", (event) => {
  event.preventDefault();
  clearCaseErrors();
  const unfinished = fields.find(({ validity }) => validity.badInput || validity.valueMissing);
  if (unfinished) {
    const cause = unfinished.validity.badInput
      ? "is not complete. Finish it, or clear it."
      : "is needed.";
    showCaseRefusal({ column: unfinished.dataset.column, cause });
    return;
  }
  answerCard.classList.add("stale");
  const record = Object.fromEntries(fields.map((field) => [field.dataset.column, field.value]));
  showLatestAnswer(postForJson(location.pathname, {}, JSON.stringify(record)));
});

caseForm.addEventListener("input", () => {
  const hasAnswer = !placeholder.isConnected;
  answerCard.classList.toggle("stale", hasAnswer);
});

caseForm.addEventListener("reset", () => {
  clearCaseErrors();
  answerCard.replaceChildren(placeholder);
  answerCard.classList.remove("stale");
});

// A whole file.

const fileStatus = byId("scored");
const showLatestFile = latestOnly(showScoredFile, showFileRefusal);

function showScoredFile(file) {
  const link = downloadLink(file);
  const summary = make("p", "", `Scored ${counted(file.rows, "row")}.`);
  fileStatus.replaceChildren(summary, ...warningParagraphs(file.warnings), link);
  link.click();
}

function badRowItem({ line, column, cause }) {
  const item = make("li", "", `Line ${line}: `);
  if (column !== null) item.append(make("b", "", column), " ");
  item.append(cause);
  return item;
}

function showFileRefusal({ error, bad_rows: badRowCount, rows }) {
  if (!rows) {
    fileStatus.replaceChildren(make("p", "error", error));
    return;
  }
  const items = rows.map(badRowItem);
  const unlisted = badRowCount - rows.length;
  if (unlisted > 0) items.push(make("li", "", `and ${unlisted.toLocaleString()} more`));
  const text = `Nothing was scored, because ${counted(badRowCount, "row")} cannot be read. `
    + "Correct the file, and choose it again.";
  fileStatus.replaceChildren(make("p", "error", text), make("ul", "", ...items));
}

function scoreFile(file) {
  if (!file) return;
  if (file.size > mostBytes) {
    const error = `${file.name} is over ${mostBytes >> 20} MB. Split it into smaller files.`;
    showFileRefusal({ error });
    return;
  }
  fileStatus.replaceChildren(make("p", "", `Scoring ${file.name}...`));
  const parameters = { name: file.name };
  if (coverage) parameters.coverage = coverage;
  if (byId("with-reasons").checked) parameters.reasons = REASONS_PER_ROW;
  showLatestFile(postForFile("score", parameters, file));
}

byId("file").addEventListener("change", ({ target: input }) => {
  scoreFile(input.files[0]);
  input.value = ""; // So that a corrected file of the same name counts as a change.
});

// The whole page takes drops. A file that missed the box would otherwise open in its place.
for (const eventType of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(eventType, (event) => {
    if (!event.dataTransfer.types.includes("Files") || event.target.id === "plan") return;
    event.preventDefault();
    byId("drop").classList.toggle("over", eventType === "dragover");
    if (eventType === "drop") {
      scoreFile(event.dataTransfer.files[0]);
      fileStatus.scrollIntoView({ block: "nearest" });
    }
  });
}

// The forecast of a model of series. Each row is [period, prediction, low, high].

const [PERIOD, PREDICTION, LOW, HIGH] = [0, 1, 2, 3];
const forecastForm = byId("forecast");
const showLatestForecast = latestOnly(showForecast, showForecastRefusal);

function makeSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function forecastChart(rows) {
  // The vertical axis always includes zero.
  const values = rows.flatMap((row) => row.slice(PREDICTION));
  const top = values.reduce((a, b) => Math.max(a, b), 0);
  const bottom = values.reduce((a, b) => Math.min(a, b), 0);
  const height = top - bottom || 1;
  // A single period is drawn as a flat line across the chart.
  const drawnRows = rows.length > 1 ? rows : [rows[0], rows[0]];
  const points = (column) => drawnRows.map(
    (row, index) => `${index / (drawnRows.length - 1)},${(top - row[column]) / height}`);

  const range = makeSvg("polygon", {
    points: [...points(LOW), ...points(HIGH).reverse()].join(" "),
  });
  const line = makeSvg("polyline", { points: points(PREDICTION).join(" ") });
  const attributes = {
    viewBox: "0 0 1 1",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "The forecast and its range, as in the table",
  };
  const axis = (className, first, last) =>
    make("div", `${className} hint`, make("span", "", first), make("span", "", last));
  return make("div", "chart",
    axis("heights", formatAmount(top), formatAmount(bottom)),
    makeSvg("svg", attributes, range, line),
    axis("periods", rows[0][PERIOD], rows.at(-1)[PERIOD]));
}

function forecastTable(rows) {
  // Every number gets the decimals that give the largest prediction four significant digits.
  const largest = rows.reduce((most, row) => Math.max(most, Math.abs(row[PREDICTION])), 1e-9);
  const decimals = Math.max(3 - Math.floor(Math.log10(largest)), 0);
  const { format } = new Intl.NumberFormat(undefined, {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
  });
  const tableRow = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  const head = make("thead", "", tableRow("th", ["Period", "Forecast", "Low", "High"]));
  const body = make("tbody", "");
  for (const [period, ...numbers] of rows) {
    body.append(tableRow("td", [period, ...numbers.map(format)]));
  }
  const scroller = make("div", "rows", make("table", "", head, body));
  scroller.tabIndex = 0;
  return scroller;
}

// `series` is a list of [name, rows]. A model of one series names it "".
function showForecast({ series, warnings }) {
  const previousIndex = byId("series")?.selectedIndex ?? 0;
  const menu = make("select", "");
  menu.id = "series";
  for (const [name] of series) menu.append(new Option(name));
  menu.selectedIndex = Math.max(Math.min(previousIndex, series.length - 1), 0);

  const outlook = make("div", "outlook");
  function drawChosenSeries() {
    const [, rows] = series[menu.selectedIndex];
    outlook.replaceChildren(forecastChart(rows), forecastTable(rows));
  }
  menu.addEventListener("change", drawChosenSeries);
  drawChosenSeries();

  const parts = [];
  const [firstName] = series[0];
  if (firstName !== "") {
    const label = make("label", "", "Series");
    label.htmlFor = menu.id;
    parts.push(make("div", "field", label, menu));
  }
  const hint = `About ${formatPercent(coverage)} of true values are expected between low and high.`;
  parts.push(outlook, make("p", "hint", hint), ...warningParagraphs(warnings));
  byId("forecasts").replaceChildren(...parts);
}

function showForecastRefusal({ error }) {
  byId("forecast-error").replaceChildren(error);
  byId("forecasts").replaceChildren();
}

function submitForecast(event) {
  event.preventDefault();
  byId("forecast-error").replaceChildren();
  const planInput = byId("plan");
  const plan = planInput?.files[0];
  if (planInput && !plan) {
    showForecastRefusal({ error: "Choose your plan first." });
    return;
  }
  const parameters = { ahead: byId("ahead").value.trim(), name: plan?.name ?? "" };
  showLatestForecast(postForJson("forecast", parameters, plan));
  const format = event.submitter?.value; // Only the download buttons have one.
  if (format) {
    const download = postForFile("forecast", { ...parameters, format }, plan);
    download.then((file) => downloadLink(file).click(), showForecastRefusal);
  }
}

if (forecastForm) {
  forecastForm.addEventListener("submit", submitForecast);
  if (!byId("plan")) forecastForm.requestSubmit();
}
