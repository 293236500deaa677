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
    await refresh(regions).catch(() => {});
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
    const response = await fetch(replying.action, { method: "POST", body });
    const answer = new DOMParser().parseFromString(await response.text(), "text/html");
    if (new URL(response.url).pathname === "/login") {
      complain("Nothing was sent, because your session has ended. Reload the page to sign in. Your text is kept.");
      return false;
    }
    complain(answer.querySelector("main [role=alert]")?.textContent ?? (response.ok ? "" : "That did not work."));
    return response.ok;
  } catch {
    complain("The console cannot be reached. Your text is kept, and it is safe to send it again.");
    return false;
  } finally {
    load();
  }
}

document.getElementById("acting").onsubmit = async (event) => {
  event.preventDefault();
  if (await post({ [event.submitter.name]: event.submitter.value })) reply?.focus();
};

if (reply) {
  const keep = () => sessionStorage.setItem(draftKey, reply.value);
  const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  reply.value ||= sessionStorage.getItem(draftKey) ?? "";
  reply.oninput = keep;
  reply.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    replying.requestSubmit();
  };

  // Replies go out in order. One that failed keeps its id, so that sending it again cannot double it.
  let sending = Promise.resolve();
  let failed = {};
  replying.onsubmit = (event) => {
    event.preventDefault();
    const text = reply.value;
    if (!text.trim()) return;
    const id = failed.text === text ? failed.id : newId();
    reply.value = "";
    isAtEnd = true;
    sending = sending.then(async () => {
      const isSent = await post({ id, text });
      failed = isSent ? {} : { id, text };
      if (!isSent) reply.value = [text, reply.value].filter(Boolean).join("\n");
      keep();
    });
  };
}
