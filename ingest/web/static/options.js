// Previews the file as its options change, with one request at a time.
import { complain, post, runAndFollow } from "./console.js";
import { optionsIn } from "./fields.js";

const ticked = JSON.parse(sessionStorage.getItem("ticked"));
const address = new URLSearchParams(location.search);
if (address.get("ticked") === "true" && ticked?.[0] === address.get("file")) {
  try {
    const reply = await post(document.getElementById("options").dataset.names, { files: ticked });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    document.querySelector("main").replaceWith(page.querySelector("main"));
  } catch (error) {
    complain(error.message);
  }
}

const form = document.getElementById("options");
const preview = document.getElementById("preview");
const shown = document.getElementById("shown");
const button = document.getElementById("import");
const files = JSON.parse(form.dataset.files);
const raw = JSON.parse(form.dataset.raw);
const target = form.dataset.target || null;
let timer;
let isReading = false;

const options = () => (form.hidden ? null : optionsIn(form));
const wanted = () => ({ name: shown?.value ?? files[0], raw, options: options(), target });
const verdict = () => document.getElementById("verdict").dataset;

// The button says what it will do, and does no more than the review has shown.
function offer() {
  const isAlone = files.length === 1;
  const [accepts, replaces] = [verdict().verdict === "accept", verdict().replaces === "true"];
  const action = replaces ? "replace" : "import";
  if (isAlone) button.textContent = `${accepts ? "Accept" : "Save"} and ${action}`;
  button.disabled = form.dataset.refused === "true" || (isAlone && verdict().verdict === "fail");
}

async function update() {
  if (isReading) return;
  isReading = true;
  try {
    let asked;
    do {
      asked = wanted();
      preview.innerHTML = await (await post(form.dataset.preview, asked)).text();
    } while (JSON.stringify(asked) !== JSON.stringify(wanted()));
    offer();
  } catch (error) {
    complain(error.message);
  }
  isReading = false;
  preview.ariaBusy = "false";
}

function updateSoon() {
  preview.ariaBusy = "true";
  button.disabled = true;
  clearTimeout(timer);
  timer = setTimeout(update, 150);
}

form.addEventListener("input", updateSoon);
document.getElementById("clear").addEventListener("click", () => {
  for (const field of form.querySelectorAll("[data-kind]")) field.value = "";
  updateSoon();
});
form.addEventListener("submit", (event) => event.preventDefault());
shown?.addEventListener("change", updateSoon);
button.addEventListener("click", () => {
  if (files.length > 1) return runAndFollow(button, form.dataset.import, { files, raw, options: options() });
  const { basis, replaces, verdict: outcome } = verdict();
  const file = { name: target ?? files[0], raw: raw ? files[0] : null };
  const choices = { overwrite: replaces === "true", accept: outcome === "accept", basis };
  runAndFollow(button, form.dataset.correct, { ...file, ...choices, options: options() });
});
update();
