// The form of parse options.
const readers = {
  boolean: (text) => text === "true",
  number: Number,
  numbers: (text) => text.split(/[\s,]+/).filter(Boolean).map(Number),
  character: (text) => ({ "\\t": "\t", none: "" })[text] ?? text,
  list: (text) => text.split("\n").filter(Boolean),
};

export function optionsIn(form) {
  const filled = [...form.querySelectorAll("[data-kind]")].filter((field) => field.value !== "");
  return Object.fromEntries(filled.map(({ name, value, dataset }) => [name, (readers[dataset.kind] ?? String)(value)]));
}
