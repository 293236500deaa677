// The form under a review. What was typed outlives a reload, and is never approved away.

if (decided) sessionStorage.removeItem(decided);

for (const form of all("form[data-draft]")) {
  const fields = all(FIELDS, form);
  const approve = document.getElementById("approve");
  const valueOf = (field) => (field.type === "checkbox" ? (field.checked ? "on" : "") : field.value);
  const changed = () => fields.filter((field) => valueOf(field) !== (field.dataset.original ?? ""));
  const isEdit = (field) => field.name.includes("output");

  function show() {
    const edited = changed().some(isEdit);
    if (approve) approve.disabled = edited;
    document.getElementById("noted").hidden = !approve || changed().every(isEdit) || !!form.querySelector("#rejecting[open]");
    document.getElementById("unsaved").hidden = !(approve && edited) || document.getElementById("editing").open;
  }

  function keep(fields) {
    const typed = Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]));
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
  form.oninput = () => keep(changed());
  form.querySelector("[data-discard]")?.addEventListener("click", () => keep(changed().filter((field) => !isEdit(field))));

  for (const panel of all(":scope > details", form)) {
    panel.ontoggle = show;
    panel.firstElementChild.onclick = (event) => {
      event.preventDefault();
      panel.open = !panel.open;
      if (!panel.open) return panel.firstElementChild.focus();
      const first = panel.querySelector(FIELDS);
      first?.focus({ preventScroll: true });
      if (first?.type === "text") first.select();
      form.scrollIntoView();
    };
  }
  if (form.querySelector("[role=alert]")) form.scrollIntoView();
  show();
}
