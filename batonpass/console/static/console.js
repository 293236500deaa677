// Shortcuts, confirmations and live regions. Every page works without this.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const FIELDS = "textarea, select, input:not([type=hidden])";

function moveAlongRows(step) {
  const rows = all("a.row");
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + step))]?.focus();
}

document.addEventListener("keydown", (event) => {
  const field = event.target.closest(FIELDS);
  const panel = event.target.closest(".decide > details");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return panel?.querySelector("button")?.click();
  if (event.key === "Escape" && panel?.open) return panel.firstElementChild.click();
  // A held key must not approve one item after another.
  if (field || event.repeat || event.ctrlKey || event.metaKey || event.altKey || localStorage.shortcuts === "off") return;
  const key = event.key.toLowerCase();
  const target = all("[data-key]").find((element) => element.dataset.key === key && element.checkVisibility());
  if (target) {
    event.preventDefault();
    target.click();
  } else if (key === "j" || key === "k") moveAlongRows(key === "j" ? 1 : -1);
});

document.addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  const question = event.submitter?.dataset.confirm;
  if (document.body.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  document.body.ariaBusy = "true";
});
addEventListener("pageshow", () => (document.body.ariaBusy = null));

for (const box of all("#shortcuts")) {
  box.checked = localStorage.shortcuts !== "off";
  box.onchange = () => (localStorage.shortcuts = box.checked ? "on" : "off");
}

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

async function refresh(regions) {
  const number = ++refreshes;
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.redirected) return location.replace(response.url);
  if ([403, 404].includes(response.status)) {
    for (const form of all("form[data-draft]")) sessionStorage.removeItem(form.dataset.draft);
    document.title = fresh.title;
    return document.querySelector("main").replaceWith(fresh.querySelector("main"));
  }
  if (!response.ok || number < refreshed) return;
  refreshed = number;
  for (const region of regions) {
    const update = fresh.getElementById(region.id);
    if (!update) continue;
    const opened = all("details", region).map((details) => details.open);
    all("details", update).forEach((details, at) => (details.open = opened[at] ?? details.open));
    if (update.innerHTML === region.innerHTML) continue;
    const focused = region.contains(document.activeElement) && document.activeElement.href;
    merge(region, update);
    if (focused) all("a", region).find((link) => link.href === focused)?.focus();
  }
  document.title = fresh.title;
}

const regions = all("[data-live]");
// A page that answers a post may have an address that cannot be fetched.
if (regions.length > 1 && !/^\/user\//.test(location.pathname)) {
  const seconds = Math.max(3, ...regions.map((region) => Number(region.dataset.live)));
  setInterval(() => document.hidden || refresh(regions).catch(() => {}), 1000 * seconds);
}
