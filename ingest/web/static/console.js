// What every page shares: calls to the API, and the part of a page that follows work under way.
const alertBox = document.getElementById("alert");

export function complain(message) {
  alertBox.textContent = message.replaceAll("`", "");
  alertBox.hidden = false;
}

export function problemIn(text, status) {
  try {
    return JSON.parse(text).error;
  } catch {
    return status ? `The console answered with status ${status}. Reload the page.` : "The console cannot be reached.";
  }
}

export async function post(url, body, method = "POST") {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  if (!response?.ok) throw new Error(problemIn(await response?.text(), response?.status));
  return response;
}

// Returns the address of the page that follows the run.
export async function startRun(url, body) {
  return (await post(url, body)).headers.get("Location").replace("/api/", "/");
}

export async function runAndFollow(button, url, body) {
  button.disabled = alertBox.hidden = true;
  try {
    location.assign(await startRun(url, body));
  } catch (error) {
    complain(error.message);
  }
  button.disabled = false;
}

export async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Poll": "1" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [live, fresh] = [document, page].map((one) => one.getElementById("live"));
  if (!fresh) return location.reload();
  if (live.querySelector("input:checked, details[open]")) return; // what is in use is worth more than a newer list
  live.replaceWith(fresh);
  document.dispatchEvent(new Event("refreshed"));
}

async function follow() {
  for (let delay = 100; document.querySelector("#live[data-poll]"); delay = Math.min(1.3 * delay, 3000)) {
    await new Promise((resolve) => setTimeout(resolve, delay));
    if (!document.hidden) await refresh().catch(() => {});
  }
}

document.addEventListener("click", async ({ target }) => {
  const { post: url, delete: doomed, next, body, confirm: question, copy } = target.dataset;
  if (url && (!question || confirm(question))) {
    await runAndFollow(target, url, JSON.parse(body));
  } else if (doomed && confirm(question)) {
    await post(doomed, undefined, "DELETE").then(
      () => location.assign(next),
      (error) => complain(error.message),
    );
  } else if (copy !== undefined) {
    await navigator.clipboard.writeText(target.closest(".card").querySelector("pre").textContent);
    target.textContent = "Copied";
  } else if (target === alertBox) {
    alertBox.hidden = true;
  } else if (target.id === "forget-key") {
    await caches.delete("ingest");
    await (await navigator.serviceWorker.getRegistration())?.unregister();
    const note = { className: "empty", textContent: "Signed out. This browser has forgotten the key." };
    document.body.replaceChildren(Object.assign(document.createElement("p"), note));
  }
});

follow();
