// Scores records with any export and nothing of this project:
//   npm install onnxruntime-web
//   node score.mjs gender.onnx '[{"age": 30, "state": "oklahoma", "income": 40000, "politics": null}]'
import { readFile } from "node:fs/promises";

process.env.ORT_DISABLE_TELEMETRY ??= "1";
const { InferenceSession, Tensor } = await import("onnxruntime-web");

const session = await InferenceSession.create(await readFile(process.argv[2]));
const records = JSON.parse(process.argv[3]);

// Numbers are float64 with NaN for missing, and dates are seconds since 1970. The rest are strings.
const asNumber = (value) => (typeof value === "string" ? Date.parse(value) / 1000 : (value ?? NaN));
const inputs = session.inputMetadata.map(({ name, type }) => {
  const values = records.map((record) => record[name]);
  const cells = type === "string" ? values.map((value) => String(value ?? "")) : values.map(asNumber);
  return [name, new Tensor(type, cells)];
});

// A classifier gives label and probabilities, and a regression gives prediction.
const outputs = Object.entries(await session.run(Object.fromEntries(inputs)));
console.log(JSON.stringify(Object.fromEntries(outputs.map(([name, { data }]) => [name, [...data]]))));
