"use strict";
// Whatever comes from the model or the user is added as text, never as markup.

const { target, coverage, mostBytes } = document.body.dataset;
const MAX_BARS = 8;
const MAX_VALUE_CHARACTERS = 60;
// A reason is left out if its effect is at most this share of the strongest one's.
const MIN_EFFECT_SHARE = 0.01;
// So is one that would show as 0.0 percentage points.
const MIN_CHANGE_OF_CHANCE = 0.0005;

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

// A name that may wrap after its underscores and dots, and so need not break within a word.
function wrappable(name) {
  return name.split(/(?<=[_.])/).flatMap((part) => [part, make("wbr", "")]);
}

// Buttons that read a file in another way. `choose` gets the parameter that does so.
function choiceButtons(choices, choose) {
  return choices.map(([label, parameter, value]) => {
    const button = make("button", "quiet", label);
    button.type = "button";
    button.addEventListener("click", () => choose({ [parameter]: value }));
    return button;
  });
}

// A message is text, or else its `text` with the `choices` that go with it.
function messageBox(className, message, choose) {
  const { text = message, choices = [] } = message;
  return make("div", className, make("p", "", text), ...choiceButtons(choices, choose));
}

// Requests.

// Resolves to the server's answer, or to `{ error }`.
async function post(path, parameters, body) {
  try {
    const address = `${path}?${new URLSearchParams(parameters)}`;
    const response = await fetch(address, { method: "POST", body });
    if (response.status === 415) return { error: "Unpack this file, and choose what it holds." };
    const error = `The server failed (${response.status}). Tell the model's owner.`;
    return await response.json().catch(() => ({ error }));
  } catch {
    return { error: "The server did not answer. Ask the model's owner whether it is running." };
  }
}

async function postFile(path, parameters, file) {
  if (file.size > mostBytes) {
    return { error: `${file.name} is over ${mostBytes >> 20} MB. Split it into smaller files.` };
  }
  // A browser cannot read a file that has been saved again since it was chosen.
  const content = await file.arrayBuffer().catch(() => null);
  if (!content) return { error: `${file.name} has changed or moved. Choose it again.` };
  return post(path, { ...parameters, name: file.name }, content);
}

// `content` is in base 64.
function downloadLink({ name, content }, label) {
  const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
  const link = make("a", "button", label ?? `Download ${name}`);
  link.href = URL.createObjectURL(new Blob([bytes]));
  link.download = name;
  return link;
}

// Calls `take` with the files that are chosen in a box.
function onFilesChosen(input, take) {
  input.addEventListener("change", () => {
    take([...input.files]);
    input.value = ""; // So that a corrected file of the same name counts as a change.
  });
}

// One case.

const caseForm = byId("case");
const fields = [...document.querySelectorAll("[data-column]")];
const answerCard = byId("answer");
const placeholder = answerCard.firstElementChild;
let latestCase; // The request whose answer is still wanted.

for (const label of caseForm.querySelectorAll("label")) {
  label.control.ariaLabel = label.textContent; // A screen reader would take a wrap for a space.
  label.replaceChildren(...wrappable(label.textContent));
}

// A row of a bar chart. `length` is a share of the track's width.
function bar(labelParts, length, figure) {
  const fill = make("span", "");
  fill.style.width = `${100 * length}%`;
  const label = make("span", "", ...labelParts);
  return make("li", "", label, make("span", "track", fill), make("span", "", figure));
}

// The reasons that raise the answer, and then those that lower it.
function reasonsSection({ chances, subject, baseline, reasons }) {
  const isClassifier = chances.length > 0;
  const [, , strongestEffect] = reasons[0];
  const largest = Math.abs(strongestEffect);
  const least = Math.max(largest * MIN_EFFECT_SHARE, isClassifier ? MIN_CHANGE_OF_CHANCE : 0);
  const notable = reasons.filter(([, , effect]) => Math.abs(effect) > least).slice(0, MAX_BARS);
  if (!notable.length) return [];

  const quantity = isClassifier ? `the chance of ${subject}` : target;
  const typical = isClassifier ? formatPercent(baseline) : formatAmount(baseline);
  const unit = isClassifier ? " Changes are in percentage points." : "";
  const parts = [];
  for (const [verb, sign] of [["raises", 1], ["lowers", -1]]) {
    const group = notable.filter(([, , effect]) => Math.sign(effect) === sign);
    const bars = group.map(([name, value, effect]) => {
      const figure = isClassifier ? formatPoints(effect) : formatAmount(effect, "exceptZero");
      const shownValue = value === "" ? make("i", "", "left empty") : shortened(value);
      const label = [make("b", "", ...wrappable(name)), " ", shownValue];
      return bar(label, Math.abs(effect) / largest, figure);
    });
    if (!bars.length) continue;
    parts.push(make("h3", "", `What ${verb} ${quantity}`), make("ul", `bars ${verb}`, ...bars));
  }
  const hint = `These compare it with a typical case, for which ${quantity} is ${typical}.${unit}`;
  return [make("div", "reasons", ...parts, make("p", "hint", hint))];
}

function chancesSection({ chances, prediction }) {
  const shown = chances.filter(([label], rank) => rank < MAX_BARS || label === prediction);
  const bars = shown.map(([label, chance]) => bar([label], chance, formatPercent(chance)));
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
  const nGiven = answer.reasons.filter(([, value]) => value.trim()).length;
  if (nGiven < fields.length) {
    const text = `This rests on ${nGiven} of ${counted(fields.length, "field")}. `
      + "Fill in more for a surer answer.";
    parts.push(make("p", "hint", text));
  }
  parts.push(...answer.warnings.map((text) => messageBox("warning", text)));
  answerCard.replaceChildren(...parts, ...reasonsSection(answer));
  answerCard.focus();
}

// `causes` maps the name of each bad field to its fault.
function showFaults(causes) {
  const badFields = fields.filter((field) => causes.has(field.dataset.column));
  for (const field of badFields) {
    field.setAttribute("aria-invalid", "true");
    byId(`${field.id}-error`).append(`This ${causes.get(field.dataset.column)}`);
    field.closest("details")?.setAttribute("open", "");
  }
  byId("case-error").append(`Correct the ${counted(badFields.length, "marked field")}.`);
  badFields[0].focus();
}

// Takes away the answer, and the faults of these fields.
function clearCase(changedFields) {
  latestCase = null;
  answerCard.replaceChildren(placeholder);
  byId("case-error").replaceChildren();
  for (const field of changedFields) {
    field.removeAttribute("aria-invalid");
    byId(`${field.id}-error`).replaceChildren();
  }
}

caseForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  clearCase(fields);
  const record = Object.fromEntries(fields.map((field) => [field.dataset.column, field.value]));
  const request = post(location.pathname, {}, JSON.stringify(record));
  latestCase = request;
  answerCard.replaceChildren(make("p", "empty", "Working..."));
  const answer = await request;
  if (request !== latestCase) return;

  const causes = new Map(answer.faults);
  for (const { validity, dataset: { column } } of fields) {
    if (validity.badInput) causes.set(column, "is not complete. Finish it, or clear it.");
    else if (validity.valueMissing) causes.set(column, "is needed.");
  }
  answerCard.replaceChildren(placeholder);
  if (causes.size) showFaults(causes);
  else if (answer.error) byId("case-error").append(answer.error);
  else showAnswer(answer);
});

caseForm.addEventListener("input", (event) => clearCase([event.target]));
caseForm.addEventListener("reset", () => clearCase(fields));

// Whole files.

const results = byId("scored");
let lastScoring = Promise.resolve(); // Files are scored one after another.

function badRowItem({ line, column, cause }) {
  const item = make("li", "", `Line ${line}: `);
  if (column !== null) item.append(make("b", "", column), " ");
  item.append(cause);
  return item;
}

function badRowsSection(answer, choose) {
  const items = answer.bad_rows.map(badRowItem);
  const unlisted = answer.n_bad - items.length;
  if (unlisted > 0) items.push(make("li", "", `and ${unlisted.toLocaleString()} more`));
  const text = `${counted(answer.n_bad, "row")} cannot be read. Correct the file and choose it again`
    + (answer.rows ? ", or take the rest." : ".");
  return [
    make("p", "error", text),
    make("ul", "", ...items),
    ...choiceButtons(answer.bad_row_choices, choose),
  ];
}

function showScored(result, answer, choose) {
  if (answer.error) {
    result.append(messageBox("error", answer.error, choose));
    return;
  }
  if (answer.n_bad) result.append(...badRowsSection(answer, choose));
  else result.append(make("p", "", `Scored ${counted(answer.rows, "row")}.`));
  result.append(...answer.warnings.map((warning) => messageBox("warning", warning, choose)));
  if (!answer.rows) return;
  const label = answer.n_bad ? `Download the other ${counted(answer.rows, "row")}` : null;
  const link = downloadLink(answer.file, label);
  result.append(link);
  if (!answer.n_bad) link.click(); // A file that lacks rows is given only when asked for.
}

// Makes the place of a file's result, and fills it when its turn comes.
function scoreFile(file, parameters) {
  const title = parameters.sheet ? `${file.name}, sheet ${parameters.sheet}` : file.name;
  const status = make("p", "", "Scoring...");
  const result = make("div", "result", make("h3", "", title), status);
  result.dataset.name = file.name;
  result.tabIndex = -1;

  // Another sheet is another result. Another reading of this sheet takes its place.
  function choose(choice) {
    const next = scoreFile(file, { ...parameters, ...choice });
    if (choice.sheet) result.after(next);
    else result.replaceWith(next);
    next.focus();
  }
  lastScoring = lastScoring.then(async () => {
    const answer = await postFile("file", parameters, file);
    status.remove();
    if (result.isConnected) showScored(result, answer, choose);
  });
  return result;
}

function scoreFiles(files) {
  const names = files.map((file) => file.name);
  for (const earlier of [...results.children]) {
    if (names.includes(earlier.dataset.name)) earlier.remove();
  }
  const parameters = byId("with-reasons").checked ? { reasons: "" } : {};
  results.prepend(...files.map((file) => scoreFile(file, parameters)));
  results.closest("details")?.setAttribute("open", "");
  results.firstElementChild?.scrollIntoView({ block: "nearest" });
}

onFilesChosen(byId("file"), scoreFiles);

// The whole page takes drops. A file that missed the box would otherwise open in its place.
for (const eventType of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(eventType, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    const isPlan = byId("plan") && !event.target.closest(".others");
    byId(isPlan ? "plan-drop" : "drop").classList.toggle("over", eventType === "dragover");
    if (eventType === "drop") (isPlan ? choosePlan : scoreFiles)([...event.dataTransfer.files]);
  });
}
