// Scores records with any export and nothing of this project:
//   npm install onnxruntime-web
//   node score.mjs gender.onnx '[{"age": 30, "state": "oklahoma", "income": 40000, "politics": null}]'
import { readFile } from "node:fs/promises";

process.env.ORT_DISABLE_TELEMETRY ??= "1";
const { InferenceSession, Tensor } = await import("onnxruntime-web");

const session = await InferenceSession.create(await readFile(process.argv[2]));
const records = JSON.parse(process.argv[3]);

// A number input is float64, with NaN for missing. A date is seconds since 1970 on the clock as
// written, so its offset is dropped. Left to itself, JavaScript would read it as local time.
const ISO_DATE = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:Z|[+-]\d\d:\d\d)?)?$/;
function asNumber(text) {
  if (text === "true" || text === "false") return Number(text === "true");
  const [, day, time = "00:00"] = text.match(ISO_DATE) ?? [];
  const number = day ? Date.parse(`${day}T${time}Z`) / 1000 : Number(text);
  if (Number.isNaN(number)) throw new Error(`"${text}" is neither a plain number nor an ISO date.`);
  return text === "" ? NaN : number;
}

// Training saw text trimmed, with composed accents and plain line feeds.
const tidy = (text) => text.trim().normalize("NFC").replaceAll("\r\n", "\n");

const inputs = session.inputMetadata.map(({ name, type }) => {
  const texts = records.map((record) => tidy(String(record[name] ?? "")));
  return [name, new Tensor(type, type === "string" ? texts : texts.map(asNumber))];
});

// A classifier gives label and probabilities, and a regression gives prediction.
const outputs = Object.entries(await session.run(Object.fromEntries(inputs)));
console.log(JSON.stringify(Object.fromEntries(outputs.map(([name, { data }]) => [name, [...data]]))));
