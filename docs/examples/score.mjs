// The same in JavaScript: npm install onnxruntime-web && node score.mjs gender.onnx
import { readFile } from "node:fs/promises";
import { InferenceSession, Tensor } from "onnxruntime-web";

const session = await InferenceSession.create(await readFile(process.argv[2]));
const { label, probabilities } = await session.run({
  age: new Tensor("float64", [30, NaN]),
  state: new Tensor("string", ["oklahoma", "Michigan"]),
  income: new Tensor("float64", [40000, 71000]),
  politics: new Tensor("string", ["moderate", ""]),
});
console.log(JSON.stringify({ label: label.data, probabilities: [...probabilities.data] }));
