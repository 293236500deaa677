// Shortcuts, live regions and unsent edits. Every page works without this.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function press(target) {
  target.click();
  if (target.matches("summary")) target.parentElement.querySelector("textarea, select, input:not([type=hidden])")?.focus();
}

function moveAlongRows(step) {
  const rows = all("a.row");
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + step))]?.focus();
}

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("input, textarea, select");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return field?.form?.requestSubmit();
  if (event.key === "Escape" && field?.closest("details")) return press(field.closest("details").querySelector("summary"));
  // A held key must not approve one item after another.
  if (field || event.repeat || event.ctrlKey || event.metaKey || event.altKey || localStorage.shortcuts === "off") return;
  const key = event.key.toLowerCase();
  const target = all("[data-key]").find((element) => element.dataset.key === key);
  if (target && !(key === "a" && document.querySelector(".decide details[open]"))) {
    event.preventDefault();
    press(target);
  } else if (key === "j" || key === "k") moveAlongRows(key === "j" ? 1 : -1);
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (document.body.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  document.body.ariaBusy = "true";
});
addEventListener("pageshow", () => (document.body.ariaBusy = null));

for (const box of all("#shortcuts")) {
  box.checked = localStorage.shortcuts !== "off";
  box.onchange = () => (localStorage.shortcuts = box.checked ? "on" : "off");
}

// An edit outlives a reload, or a session that ran out.
for (const form of all("form[data-draft]")) {
  const fields = all("textarea, select, input:not([type=hidden])", form);
  const kept = JSON.parse(sessionStorage.getItem(form.dataset.draft) ?? "null");
  if (kept) {
    fields.forEach((field) => (field.value = kept[field.name] ?? field.value));
    form.parentElement.open = true;
  }
  form.oninput = () => sessionStorage.setItem(form.dataset.draft, JSON.stringify(Object.fromEntries(fields.map((f) => [f.name, f.value]))));
}

async function refresh(regions) {
  const response = await fetch(location.href);
  if (!response.ok || response.redirected) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of regions) {
    const update = fresh.getElementById(region.id);
    if (!update || update.innerHTML === region.innerHTML) continue;
    const focused = region.contains(document.activeElement) && document.activeElement.href;
    region.replaceChildren(...update.childNodes);
    if (focused) all("a", region).find((link) => link.href === focused)?.focus();
  }
  document.title = fresh.title;
}

const regions = all("[data-live]");
if (regions.length > 1) {
  const seconds = Math.max(3, ...regions.map((region) => Number(region.dataset.live)));
  setInterval(() => document.hidden || refresh(regions).catch(() => {}), 1000 * seconds);
}
