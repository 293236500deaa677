// The regions of a page that keep themselves up to date.

// Leaves what has not changed in place, and so keeps focus, selection and pictures.
function merge(shown, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, at) => {
    const current = shown.childNodes[at];
    if (!current) shown.append(node);
    else if (current.cloneNode().isEqualNode(node.cloneNode())) merge(current, node);
    else current.replaceWith(node);
  });
  while (shown.childNodes.length > wanted.length) shown.lastChild.remove();
}

let refreshes = 0;
let refreshed = 0; // An answer that comes after a later one is dropped.

const unreachable = document.getElementById("unreachable");
let reachedAt = new Date();

function showReached(problem) {
  if (!problem) reachedAt = new Date();
  const text = problem ? `${problem} This page is as it was at ${reachedAt.toLocaleString()}, and will catch up by itself.` : "";
  if (unreachable.textContent !== text) unreachable.textContent = text;
  unreachable.hidden = !problem;
}

async function fetchAgain() {
  try {
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(10000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const reason = fresh.querySelector("main [role=alert]")?.textContent ?? "Cannot reach the console.";
    showReached(response.status >= 500 && reason);
    return [response, fresh];
  } catch {
    showReached("Cannot reach the console. Check that it is running, and your connection.");
    return [];
  }
}

// What was typed outlasts a page that closes, but not a user who is erased.
function showRefusal(fresh, status) {
  const typed = all("form[data-draft] :is(textarea, input[data-original])").filter((field) => field.value !== field.dataset.original);
  if (status === 404) for (const form of all("form[data-draft]")) sessionStorage.removeItem(form.dataset.draft);
  else if (typed.length) {
    const label = Object.assign(document.createElement("label"), { textContent: "What you typed " });
    label.append(Object.assign(document.createElement("textarea"), { readOnly: true, rows: 8, value: typed.map((field) => field.value).join("\n\n") }));
    fresh.querySelector("main [role=alert]").after(label);
  }
  document.title = fresh.title;
  document.querySelector("main").replaceWith(fresh.querySelector("main"));
  refreshed = Infinity;
}

async function refresh(regions) {
  const number = ++refreshes;
  const [response, fresh] = await fetchAgain();
  if (!response || number < refreshed) return;
  if (response.redirected) return location.replace(response.url);
  if ([403, 404].includes(response.status)) return showRefusal(fresh, response.status);
  if (!response.ok) return;
  refreshed = number;
  for (const region of regions) {
    const update = fresh.getElementById(region.id);
    if (!update) continue;
    const opened = all("details", region).map((details) => details.open);
    all("details", update).forEach((details, at) => (details.open = opened[at] ?? details.open));
    if (update.innerHTML === region.innerHTML) continue;
    const focused = region.contains(document.activeElement) && (document.activeElement.href ?? document.activeElement.id);
    merge(region, update);
    if (focused) all("a, [id]", region).find((element) => (element.href ?? element.id) === focused)?.focus();
  }
  document.title = fresh.title;
}

const regions = all("[data-live]");
// A page that answers a post may have an address that cannot be fetched.
if (regions.length > 1 && !/^\/user\//.test(location.pathname)) {
  const seconds = Math.max(3, ...regions.map((region) => Number(region.dataset.live)));
  setInterval(() => document.hidden || refresh(regions), 1000 * seconds);
}
