// The form under a review. What was typed outlives a reload, and is never approved away.

const decided = document.getElementById("notice")?.dataset.decided;
if (decided) sessionStorage.removeItem(decided);

for (const form of all("form[data-draft]")) {
  const fields = all(FIELDS, form);
  const approve = document.getElementById("approve");
  const valueOf = (field) => (field.type === "checkbox" ? (field.checked ? "on" : "") : field.value);
  const changed = () => fields.filter((field) => valueOf(field) !== (field.dataset.original ?? ""));
  // A second press or click was meant for the item before this one.
  let armed = !decided;

  function show() {
    const edited = changed().some((field) => field.name.includes("output"));
    if (approve) approve.disabled = edited || !armed;
    document.getElementById("unsaved").hidden = !(approve && edited) || document.getElementById("editing").open;
  }

  function keep() {
    const typed = Object.fromEntries(changed().map((field) => [field.name, valueOf(field)]));
    sessionStorage.setItem(form.dataset.draft, JSON.stringify(typed));
    show();
  }

  const kept = JSON.parse(sessionStorage.getItem(form.dataset.draft) ?? "{}");
  for (const field of fields.filter((field) => field.name in kept)) {
    if (field.type === "checkbox") field.checked = true;
    else field.value = kept[field.name];
    form.hidden = false;
    if (!form.querySelector(":scope > [open]")) field.closest(".decide > details").open = true;
  }
  form.oninput = keep;
  form.querySelector("[data-discard]")?.addEventListener("click", () => sessionStorage.removeItem(form.dataset.draft));

  for (const panel of all(":scope > details", form)) {
    panel.ontoggle = show;
    panel.firstElementChild.onclick = (event) => {
      event.preventDefault();
      panel.open = !panel.open;
      if (!panel.open) return panel.firstElementChild.focus();
      const first = panel.querySelector(FIELDS);
      first.focus({ preventScroll: true });
      if (first.type === "text") first.select();
      form.scrollIntoView();
    };
  }
  if (form.querySelector("[role=alert]")) form.scrollIntoView();
  setTimeout(() => ((armed = true), show()), 1200);
  show();
}
