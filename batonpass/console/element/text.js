// Showing a message's text. People's is plain. A model's may have a little Markdown, but never a picture.

const ADDRESS = /(https?:\/\/[^\s<>"]{0,2000}[^\s<>".,;:!?')\]*])/;
const MARKED = new RegExp(
  [
    /`(?<code>[^`\n]{1,500})`/,
    /\*\*(?<strong>[^*\n]{1,500})\*\*/,
    /(?<![\w*])\*(?<em>[^*\s][^*\n]{0,500})\*(?![\w*])/,
    /!?\[(?<label>[^[\]\n]{0,300})\]\((?<target>[^\s()]{1,2000})\)/,
  ].map((part) => part.source).join("|"),
  "g",
);
const ITEM = /^\s{0,8}(?:[-*+]|(\d{1,6})[.)])\s+(.*)$/;

// A link shows the address as the browser reads it, so neither a label nor a look-alike letter can disguise it.
function link(address) {
  const url = URL.canParse(address) ? new URL(address) : null;
  if (!url || !["https:", "http:", "mailto:"].includes(url.protocol) || url.username || url.password) return null;
  const rest = (url.pathname + url.search).replace(/^\/$/, "");
  const shown = url.host + (rest.length > 48 && url.host ? `${rest.slice(0, 47)}…` : rest);
  const options = { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer nofollow" };
  return make("a", { ...options, dir: "ltr" }, shown);
}

const linked = (text) => text.split(ADDRESS).map((part, at) => (at % 2 && link(part)) || part);

function inline(text) {
  const parts = [];
  let from = 0;
  for (const match of text.matchAll(MARKED)) {
    const { code, strong, em, label, target } = match.groups;
    parts.push(...linked(text.slice(from, match.index)));
    from = match.index + match[0].length;
    const anchor = target && link(target);
    if (code) parts.push(make("code", {}, code));
    else if (strong || em) parts.push(make(strong ? "strong" : "em", {}, ...inline(strong ?? em)));
    else if (!anchor) parts.push(match[0]);
    else if (!label || label === target) parts.push(anchor);
    else parts.push(make("bdi", {}, label), " (", anchor, ")");
  }
  return [...parts, ...linked(text.slice(from))];
}

function plainText(text) {
  return [make("p", { dir: "auto" }, ...linked(text))];
}

function markedText(text) {
  const blocks = [];
  let open = null; // The block that the next line may continue.
  const begin = (tag, options) => blocks.push((open = make(tag, { dir: "auto", ...options })));
  for (const line of text.split("\n")) {
    const item = line.match(ITEM);
    if (line.startsWith("```")) {
      if (open?.localName === "pre") open = null;
      else begin("pre");
    } else if (open?.localName === "pre") {
      open.append(`${line}\n`);
    } else if (!line.trim()) {
      open = null;
    } else if (item) {
      const tag = item[1] ? "ol" : "ul";
      if (open?.localName !== tag) begin(tag, item[1] && { start: Number(item[1]) });
      open.append(make("li", {}, ...inline(item[2])));
    } else {
      if (open?.localName === "p") open.append("\n");
      else begin("p");
      const heading = line.match(/^#{1,6} (.*)/);
      open.append(...(heading ? [make("strong", {}, ...inline(heading[1]))] : inline(line)));
    }
  }
  return blocks;
}

// A model's text without its Markdown, for a screen reader.
function spoken(text) {
  const lines = make("div", {}, ...markedText(text)).querySelectorAll("p, li, pre");
  return [...lines].map((line) => line.textContent).join("\n");
}
