// The element: its attributes, its frame, and what it tells a screen reader.

const OWN_SERVER = new URL(document.currentScript?.src || location.href).origin;
const DARK = matchMedia("(prefers-color-scheme: dark)");
const SHEET = new CSSStyleSheet();
SHEET.replaceSync(STYLE);

class BatonpassChat extends HTMLElement {
  static observedAttributes = ["token-url", "thread", "server"];

  #root = this.attachShadow({ mode: "open" });
  #parts = null;
  #announced = new Set(); // The keys of what has been read out, or was there to begin with.
  #wasLoaded = false;
  #isRenderDue = false;

  constructor() {
    super();
    this.#root.adoptedStyleSheets = [SHEET];
  }

  // A page's own script may set `getToken` or `words` just after the tag.
  connectedCallback() {
    DARK.addEventListener("change", this.#takeAccent);
    setTimeout(() => this.isConnected && !this.#parts && this.#start());
  }

  disconnectedCallback() {
    DARK.removeEventListener("change", this.#takeAccent);
    this.#close();
  }

  attributeChangedCallback(_name, before, now) {
    if (this.#parts && before !== now) this.#start();
  }

  #say = (key, blanks) => {
    const given = ["heading", "greeting"].includes(key) ? this.getAttribute(key) : null;
    return filled(given ?? this.words?.[key] ?? WORDS[key], blanks);
  };

  #fetchToken = async () => {
    const answer = await (this.getToken ? this.getToken() : this.#askBackend());
    const token = answer?.token ?? answer;
    if (!token || typeof token !== "string") throw new SignedOut();
    return token;
  };

  async #askBackend() {
    const address = this.getAttribute("token-url");
    if (!address) return console.error("<batonpass-chat> needs a `token-url` attribute or a `getToken` function.");
    const response = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(REQUEST_MS) });
    if (response.status >= 500) throw new Error(`${address} answered ${response.status}.`);
    return response.ok ? response.json().catch(() => null) : null; // A site may answer with its page for signing in.
  }

  #close() {
    this.#parts?.conversation.close();
    this.#parts?.transcript.close();
    this.#parts = null;
  }

  #start() {
    this.#close();
    const say = this.#say;
    const api = new Api(this.getAttribute("server") ?? OWN_SERVER, this.#fetchToken, () => this.#start());
    const conversation = new Conversation(api, this.getAttribute("thread"), () => this.#renderSoon());
    const alert = make("p", { className: "alert", role: "alert" });
    const attempt = async (work) => {
      alert.textContent = "";
      await work.catch((error) => (alert.textContent = (error instanceof Refusal && error.message) || say("failed")));
    };
    const transcript = new Transcript(conversation, say, { attempt, edit: (message) => composer.edit(message) });
    const sent = () => {
      alert.textContent = "";
      transcript.goToEnd();
    };
    const composer = new Composer(conversation, say, { attempt, sent });
    const badge = make("span", { className: "badge" });
    const status = make("p", { className: "status" });
    const another = iconButton("newThread", say("newThread"), () => {
      conversation.startAnother();
      composer.box.focus();
    });
    const announcer = make("div", { className: "unseen", ariaLive: "polite" });
    const header = make("div", { className: "header" }, badge, make("div", {}, make("h2", {}, say("heading")), status), another);
    const body = make("div", { className: "body" }, transcript.log, transcript.latest);
    const frame = make("section", { ariaLabel: say("heading") }, header, body, alert, composer.form, announcer);
    frame.ondragover = (event) => composer.takesFiles && event.dataTransfer.types.includes("Files") && event.preventDefault();
    frame.ondrop = (event) => event.dataTransfer.files.length && (event.preventDefault(), composer.add(event.dataTransfer.files));
    this.#root.replaceChildren(frame);
    this.#parts = { conversation, transcript, composer, badge, status, another, announcer };
    this.#wasLoaded = false;
    this.#takeAccent();
    this.#render();
  }

  // No style sheet can read the page's `accent-color`.
  #takeAccent = () => {
    const accent = getComputedStyle(this).accentColor;
    this.#root.firstChild?.style.setProperty("--_page-accent", accent === "auto" ? "" : accent);
  };

  #renderSoon() {
    if (this.#isRenderDue) return;
    this.#isRenderDue = true;
    requestAnimationFrame(() => {
      this.#isRenderDue = false;
      if (this.#parts) this.#render();
    });
  }

  #render() {
    const { conversation, transcript, composer, badge, status, another } = this.#parts;
    const { state, trouble } = conversation;
    transcript.render();
    composer.render();
    another.hidden = !conversation.canStartAnother;
    badge.replaceChildren(icon(state.staff ? "person" : "chat"));
    status.classList.toggle("trouble", Boolean(trouble));
    status.textContent = this.#say(trouble ?? statusKey(conversation), { name: state.staff });
    this.#announce();
  }

  #announce() {
    const { conversation, announcer } = this.#parts;
    const { messages, outbox, state, trouble } = conversation;
    const say = this.#say;
    const news = new Map();
    if (state.staff) news.set(`joined ${state.staff}`, () => say("joined", { name: state.staff }));
    for (const { id, role, author, text } of messages) {
      const words = () => (role === "staff" ? text : spoken(text));
      if (role !== "user") news.set(id, () => `${role === "staff" ? author : say("assistant")}: ${words()}`);
    }
    for (const { id, error } of outbox) if (error) news.set(id, () => (error === true ? say("failed") : error));
    for (const { kind, text } of activities(conversation, say)) if (kind !== "typing") news.set(text, () => text);
    if (trouble) news.set(trouble, () => say(trouble));
    const isHistory = (key) => !this.#wasLoaded && messages.some((message) => message.id === key);
    for (const [key, words] of news) if (!this.#announced.has(key) && !isHistory(key)) announcer.append(make("p", {}, words()));
    while (announcer.children.length > 5) announcer.firstChild.remove();
    this.#announced = new Set(news.keys());
    this.#wasLoaded = conversation.isLoaded;
  }
}

function statusKey({ state, isLoaded }) {
  if (!isLoaded) return "connecting";
  if (state.status === "ended") return "ended";
  if (state.status === "staff") return state.staff ? "withStaff" : "awaitingStaff";
  return "withAssistant";
}

if (!customElements.get("batonpass-chat")) customElements.define("batonpass-chat", BatonpassChat);
