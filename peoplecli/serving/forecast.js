
// The forecast of a model of series. This follows page.js in one script.
// Each row is [period, prediction, low, high, partial], and of the history, [period, value].

const [PERIOD, VALUE, LOW, HIGH] = [0, 1, 2, 3];
const forecastForm = byId("forecast");
const { period: periodUnit, periods: periodUnits } = forecastForm.dataset;
let plan; // Its `file`, and the `parameters` that say how to read it.
let chosenSeries;
let latestForecast; // The request whose answer is still wanted.

// A month is shown without a day.
const periodName = (row) => (periodUnit === "month" ? row[PERIOD].slice(0, 7) : row[PERIOD]);

function makeSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function forecastChart(rows, history) {
  // The vertical axis always includes zero.
  const allRows = [...history, ...rows];
  const values = allRows.flatMap((row) => row.slice(VALUE, HIGH + 1));
  const top = values.reduce((a, b) => Math.max(a, b), 0);
  const bottom = values.reduce((a, b) => Math.min(a, b), 0);
  // A single period is drawn as a short flat line.
  const drawnRows = rows.length > 1 ? rows : [rows[0], rows[0]];
  const width = history.length + drawnRows.length - 1;
  const points = (drawn, start, column) => drawn.flatMap((row, index) => (row[column] === null
    ? []
    : `${(start + index) / width},${(top - row[column]) / (top - bottom || 1)}`));
  const future = (column) => points(drawnRows, history.length, column);

  const attributes = {
    viewBox: "0 -0.01 1 1.02",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "The forecast and its range, as in the table",
  };
  const picture = makeSvg("svg", attributes,
    makeSvg("polygon", { points: [...future(LOW), ...future(HIGH).reverse()].join(" ") }),
    makeSvg("polyline", { points: future(VALUE).join(" ") }));
  if (history.length) {
    const past = [...points(history, 0, VALUE), future(VALUE)[0]];
    picture.append(makeSvg("polyline", { class: "history", points: past.join(" ") }));
  }
  const axis = (className, first, last) =>
    make("div", `${className} hint`, make("span", "", first), make("span", "", last));
  const key = `${history.length ? "Grey is the history. " : ""}Blue is the forecast and its range.`;
  return make("div", "chart",
    axis("heights", formatAmount(top), formatAmount(bottom)),
    picture,
    axis("periods", periodName(allRows[0]), periodName(rows.at(-1))),
    make("p", "periods hint", key));
}

function forecastTable(rows) {
  // Every number gets the decimals that give the largest prediction three significant digits.
  const largest = rows.reduce((most, row) => Math.max(most, Math.abs(row[VALUE])), 1e-9);
  const decimals = Math.max(2 - Math.floor(Math.log10(largest)), 0);
  const { format } = new Intl.NumberFormat(undefined, {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
  });
  const tableRow = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  const head = make("thead", "", tableRow("th", ["Period", "Forecast", "Low", "High"]));
  const body = make("tbody", "");
  for (const row of rows) {
    const [, value, low, high, isPartial] = row;
    const label = periodName(row) + (isPartial ? " (part)" : "");
    body.append(tableRow("td", [label, ...[value, low, high].map(format)]));
  }
  const scroller = make("div", "rows", make("table", "", head, body));
  scroller.tabIndex = 0;
  return scroller;
}

function seriesView({ rows, table, total, history = [] }) {
  const parts = [];
  if (total) {
    const [[, value, low, high, isPartial]] = total;
    const [first, last] = [rows[0], rows.at(-1)].map(periodName);
    const span = rows.length > 1 ? `${rows.length} ${periodUnits}, ${first} to ${last}` : first;
    const gaps = isPartial ? ", without the rows that the plan lacks" : "";
    parts.push(
      make("p", "hint", `Total ${target} for ${span}${gaps}`),
      make("p", "prediction", formatAmount(value)),
      rangeParagraph({ low, high }));
  } else {
    const text = "These forecasts cannot be added up. "
      + `About ${formatPercent(coverage)} of true values fall between low and high.`;
    parts.push(make("p", "hint", text));
  }
  const chart = forecastChart(rows, history);
  return [...parts, make("div", "outlook", chart, forecastTable(table ?? rows))];
}

// A model of one series names it "".
function showForecast({ series, warnings, n_hidden: nHidden }) {
  const names = series.map(({ name }) => name);
  const menu = make("select", "");
  menu.id = "series";
  for (const name of names) menu.append(new Option(name));
  menu.selectedIndex = Math.max(names.indexOf(chosenSeries), 0);

  const view = make("div", "", ...seriesView(series[menu.selectedIndex]));
  menu.addEventListener("change", () => {
    chosenSeries = names[menu.selectedIndex];
    view.replaceChildren(...seriesView(series[menu.selectedIndex]));
  });

  const parts = warnings.map((warning) => messageBox("warning", warning, rereadPlan));
  if (names[0] !== "") {
    const label = make("label", "", "Series");
    label.htmlFor = menu.id;
    const hint = nHidden ? `A download has ${nHidden.toLocaleString()} more.` : "";
    parts.push(make("div", "field", label, menu, make("p", "hint", hint)));
  }
  byId("forecasts").replaceChildren(...parts, view);
}

function clearForecast(error) {
  latestForecast = null;
  byId("forecasts").replaceChildren();
  byId("forecast-error").replaceChildren(error ? messageBox("error", error, rereadPlan) : "");
}

// `format` is that of a file to download too, if one is wanted.
async function requestForecast(format) {
  const parameters = { ahead: byId("ahead").value.trim(), by: byId("by").value };
  if (format) parameters.format = format;
  if (format === "plan") {
    const { file, error } = await post("forecast", parameters);
    if (error) clearForecast(error);
    else downloadLink(file).click();
    return;
  }
  if (byId("plan")?.required && !plan) {
    clearForecast("Choose a plan first. If you have none, get a blank one and fill it in.");
    return;
  }
  clearForecast();
  byId("forecasts").append(make("p", "empty", "Working..."));
  const request = plan
    ? postFile("forecast", { ...parameters, ...plan.parameters }, plan.file)
    : post("forecast", parameters);
  latestForecast = request;
  const answer = await request;
  if (answer.file) downloadLink(answer.file).click();
  if (request !== latestForecast) return;
  if (answer.error) clearForecast(answer.error);
  else showForecast(answer);
}

function choosePlan(files) {
  if (files.length > 1) clearForecast("A forecast has one plan. Put these files' rows in one.");
  if (files.length !== 1) return;
  plan = { file: files[0], parameters: {} };
  byId("plan-name").replaceChildren(`Your plan: ${plan.file.name}`);
  requestForecast();
}

function rereadPlan(choice) {
  Object.assign(plan.parameters, choice);
  requestForecast();
}

forecastForm.addEventListener("submit", (event) => {
  event.preventDefault();
  requestForecast(event.submitter?.value);
});
byId("ahead").addEventListener("input", () => clearForecast());
byId("by").addEventListener("change", () => requestForecast());
byId("by").parentElement.hidden = byId("by").length === 1;
if (byId("plan")) onFilesChosen(byId("plan"), choosePlan);
if (!byId("plan")?.required) requestForecast();
