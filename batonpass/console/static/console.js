// Shortcuts and confirmations. Every page works without this.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const FIELDS = "textarea, select, input:not([type=hidden])";

function moveAlongRows(step) {
  const rows = all("a.row");
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + step))]?.focus();
}

// A press or a click just after a decision was meant for the item before this one.
const decided = document.getElementById("notice")?.dataset.decided;
const UNHURRIED = 1200;
const shownAt = Date.now();

function sayTooSoon() {
  const text = "That came too soon after your last decision, so it did nothing. Read this one, and then decide.";
  const notice = Object.assign(document.createElement("p"), { id: "too-soon", className: "notice warn", role: "alert", textContent: text });
  document.getElementById(notice.id)?.remove();
  document.querySelector(".in-view")?.append(notice);
}
if (sessionStorage.hurried && decided) sayTooSoon();
sessionStorage.removeItem("hurried");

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
  const isUnhurried = event.submitter?.id === "approve" || "unhurried" in event.target.dataset;
  if (isUnhurried && decided && Date.now() - shownAt < UNHURRIED) {
    sayTooSoon();
    return event.preventDefault();
  }
  if (document.body.ariaBusy && event.submitter?.id === "approve") sessionStorage.hurried = "yes";
  if (document.body.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  document.body.ariaBusy = "true";
});
addEventListener("pageshow", () => (document.body.ariaBusy = null));

for (const box of all("#shortcuts")) {
  box.checked = localStorage.shortcuts !== "off";
  box.onchange = () => (localStorage.shortcuts = box.checked ? "on" : "off");
}
