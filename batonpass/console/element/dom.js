// Making elements. Nothing is ever parsed as HTML, so no text can become markup.

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const ICONS = {
  send: "M12 19V5M5.5 11.5 12 5l6.5 6.5",
  stop: "M8 8h8v8H8z",
  attach: "M19 11.5 12 18.5a4.6 4.6 0 0 1-6.5-6.5L13 4.5a3.1 3.1 0 0 1 4.4 4.4L10 16.3a1.6 1.6 0 0 1-2.2-2.2L14.5 7.4",
  remove: "M7 7l10 10M17 7 7 17",
  file: "M7 3h7l4 4v14H7zM14 3v4h4",
  newThread: "M11 5H5v14h14v-6M10 14l1-4 7-7 3 3-7 7z",
  latest: "M6 10l6 6 6-6",
  thumb: "M4 11h4v9H4zM8 11l4-7c1.5 0 2.5 1 2.2 2.6L13.6 10H19c1 0 1.6.8 1.4 1.7l-1.5 7c-.2.8-.8 1.3-1.6 1.3H8",
  clock: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16zM12 8v4l2.5 2",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM5 20c1-3.5 3.5-5 7-5s6 1.5 7 5",
  chat: "M5 5h14v11h-8l-4 3.5V16H5z",
};

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

function iconButton(name, label, onclick, className = name) {
  return make("button", { type: "button", className: `icon ${className}`, title: label, ariaLabel: label, onclick }, icon(name));
}

// Moves only the children that are out of place, since moving one takes its focus away.
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, at) => {
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
  });
}
