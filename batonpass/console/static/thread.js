// A thread's page: it follows the thread, and sends without leaving the page or losing what is typed.

const transcript = document.getElementById("transcript");
const replying = document.getElementById("replying");
const problem = document.getElementById("problem");
const reply = replying.elements.text;
const draftKey = `${replying.dataset.author} ${location.pathname}`;

let isAtEnd = true;
const keepAtEnd = () => isAtEnd && transcript.scrollTo(0, transcript.scrollHeight);
transcript.onscroll = () => (isAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40);
const growth = new ResizeObserver(keepAtEnd);
for (const part of transcript.children) growth.observe(part);

// However fast a reply streams, one request is under way at a time, with a pause after it.
let isStale = false;
let isLoading = false;
async function load() {
  isStale = true;
  if (isLoading) return;
  isLoading = true;
  while (isStale) {
    isStale = false;
    await refresh(regions);
    await new Promise((resolve) => setTimeout(resolve, 150));
  }
  isLoading = false;
}

// A browser allows only six connections to one server, so a hidden tab gives its own up.
let changes;
function follow() {
  changes?.close();
  if (document.hidden) return;
  changes = new EventSource(transcript.dataset.changes);
  changes.onmessage = load;
}
document.addEventListener("visibilitychange", follow);
follow();

function complain(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: text });
  problem.replaceChildren(...(text ? [notice] : []));
}

// Returns whether the console took it.
async function post(fields) {
  try {
    const body = new URLSearchParams({ csrf: replying.elements.csrf.value, ...fields });
    const response = await fetch(replying.action, { method: "POST", body, headers: { "X-Refresh": "1" } });
    const answer = new DOMParser().parseFromString(await response.text(), "text/html");
    if (new URL(response.url).pathname === "/login") {
      complain("Nothing was sent, because your session has ended. Reload the page to sign in. Your text is kept.");
      return false;
    }
    if (changes?.readyState !== EventSource.OPEN) load();
    complain(answer.querySelector("main [role=alert]")?.textContent ?? (response.ok ? "" : "That did not work."));
    return response.ok;
  } catch {
    complain("The console cannot be reached. Your text is kept, and it is safe to send it again.");
    return false;
  }
}

document.getElementById("acting").onsubmit = async (event) => {
  event.preventDefault();
  if (await post({ [event.submitter.name]: event.submitter.value })) reply?.focus();
};

if (reply) {
  const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  const saved = JSON.parse(sessionStorage.getItem(draftKey) ?? "{}");
  const queue = [];
  let unsure = saved.unsure; // A reply that may have arrived. It keeps its id, so sending it again cannot double it.
  const allText = () => [...queue.map(({ text }) => text), reply.value].filter(Boolean).join("\n");
  const keep = () => sessionStorage.setItem(draftKey, JSON.stringify({ text: allText(), unsure }));

  async function sendInOrder() {
    while (queue.length) {
      unsure = queue[0];
      keep();
      if (await post(unsure)) {
        unsure = null;
        queue.shift();
      } else {
        reply.value = allText();
        queue.length = 0;
      }
      keep();
    }
  }

  reply.value ||= saved.text ?? "";
  reply.oninput = keep;
  reply.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    replying.requestSubmit();
  };
  replying.onsubmit = (event) => {
    event.preventDefault();
    const isIdle = !queue.length;
    let text = reply.value;
    if (isIdle && unsure && `${text}\n`.startsWith(`${unsure.text}\n`)) {
      queue.push(unsure);
      text = text.slice(unsure.text.length + 1);
    }
    if (text.trim()) queue.push({ id: newId(), text });
    reply.value = "";
    isAtEnd = true;
    keep();
    if (isIdle) sendInOrder();
  };
}
