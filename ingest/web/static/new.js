// Works the config out again whenever a mark or an option changes. The address always leads back to what is shown.
import { complain } from "./console.js";
import { optionsIn } from "./fields.js";

const [form, options] = ["new", "options"].map((id) => document.getElementById(id));
const proposal = () => document.getElementById("proposal");
let asked;

function address() {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  if (Object.keys(optionsIn(options)).length) query.set("options", JSON.stringify(optionsIn(options)));
  return `${location.pathname}?${query}`;
}

async function update() {
  const own = (asked = address());
  history.replaceState(null, "", own);
  proposal().ariaBusy = "true";
  const page = new DOMParser().parseFromString(await (await fetch(own)).text(), "text/html");
  if (own !== asked) return;
  const fresh = page.getElementById("proposal");
  if (!fresh) return location.reload();
  const [active, { scrollY }] = [document.activeElement, window];
  const offsets = [...proposal().querySelectorAll(".scroll")].map((one) => one.scrollTop);
  proposal().replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((one, index) => (one.scrollTop = offsets[index] ?? 0));
  const isSame = ({ name, ariaLabel }) => name === active.name && ariaLabel === active.ariaLabel;
  const successor = [...fresh.querySelectorAll("input, select")].find(isSame);
  if (successor?.type === "text") successor.value = active.value; // someone may be typing
  successor?.focus({ preventScroll: true });
  scrollTo({ top: scrollY });
}

if (options) {
  for (const type of ["change", "submit"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      if (form.reportValidity()) update().catch(() => complain("The console cannot be reached."));
    });
  }
}
