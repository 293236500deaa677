// One user's chat: the thread as the console last told it, and the messages that are not in it yet.
// Those stay in the tab's storage until they are, and each is sent under one id however often it takes.

const IDLE = { status: "idle", tools: [], approvals: 0, staff: null, can_stop: false };
const LONGEST_PAUSE_MS = 8000;

const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("");

class Conversation {
  messages = [];
  drafts = new Map();
  state = IDLE;
  outbox = [];
  typed = "";
  trouble = null; // A key of `WORDS`, while the console cannot be reached.
  isLoaded = false;

  #api;
  #fixedThread;
  #thread = null; // Until there is one to continue, or a message to start one.
  #isOpen = false;
  #onChange;
  #life = new AbortController();
  #stream = null;
  #isFollowing = false;
  #isFlushing = false;

  constructor(api, fixedThread, onChange) {
    this.#api = api;
    this.#fixedThread = fixedThread;
    this.#onChange = onChange;
    // A browser allows only six connections to one server, so a hidden tab gives its own up.
    const follow = () => this.#thread && this.state.status !== "ended" && this.#follow();
    document.addEventListener("visibilitychange", follow, { signal: this.#life.signal });
    addEventListener("offline", follow, { signal: this.#life.signal });
    this.#open().catch((error) => this.#life.signal.aborted || reportError(error));
  }

  close() {
    this.#life.abort();
  }

  get limits() {
    return this.#api.chat;
  }

  get isOver() {
    return Boolean(this.#fixedThread) && this.state.status === "ended";
  }

  // No new thread is offered while anything is still to come in this one, which the user would never see.
  get canStartAnother() {
    const isAtRest = ["idle", "ended"].includes(this.state.status) && !this.state.approvals;
    return !this.#fixedThread && this.messages.length > 0 && isAtRest && this.outbox.every((message) => message.error);
  }

  #path(rest) {
    return `/threads/${encodeURIComponent(this.#thread)}/${rest}`;
  }

  async #open() {
    await this.#keepTrying(() => this.#api.signIn());
    const saved = this.#restored();
    this.typed = [saved.typed, this.typed].filter(Boolean).join("\n");
    this.outbox = [...(saved.outbox ?? []), ...this.outbox];
    this.#thread = this.#fixedThread ?? saved.thread;
    if (!this.#thread) await this.#findThread();
    this.#isOpen = true;
    this.isLoaded ||= !this.#thread;
    this.#changed();
    if (this.#thread) this.#follow();
    this.#flush();
  }

  async #findThread() {
    const threads = await this.#keepTrying(async () => (await this.#api.request("/threads?limit=20")).json());
    this.#thread = threads.find((one) => one.open)?.id ?? null;
  }

  get #storageKey() {
    return JSON.stringify(["batonpass", this.limits.user, this.limits.pipeline, this.#fixedThread]);
  }

  #restored() {
    try {
      return JSON.parse(sessionStorage.getItem(this.#storageKey)) ?? {};
    } catch {
      return {}; // The browser allows no storage.
    }
  }

  #save() {
    if (!this.#isOpen) return;
    const whole = this.outbox.map((message) => ({ ...message, isPosted: false }));
    const light = whole.map((message) => (message.files.length ? { ...message, files: [], hasLostFiles: true } : message));
    for (const outbox of [whole, light]) {
      try {
        return sessionStorage.setItem(this.#storageKey, JSON.stringify({ thread: this.#thread, typed: this.typed, outbox }));
      } catch {
        continue; // The files do not fit, or the browser allows no storage.
      }
    }
  }

  #changed() {
    if (!this.#life.signal.aborted) this.#onChange();
  }

  // Repeats `work` until it succeeds or is refused. One failure is not shown, since a token's renewal looks like one.
  async #keepTrying(work, signal = this.#life.signal) {
    for (let failures = 0; ; failures++) {
      signal.throwIfAborted();
      try {
        const result = await work(() => (failures = 0));
        this.trouble = null;
        return result;
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof Refusal) throw error;
        if (failures > 0) this.trouble = error instanceof SignedOut ? "signedOut" : "offline";
        this.#changed();
        await pause(error.waitMs || Math.min(250 * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2));
      }
    }
  }

  async #follow() {
    this.#stream?.abort();
    this.#isFollowing = false;
    if (document.hidden && this.isLoaded) return;
    this.#stream = new AbortController();
    const signal = AbortSignal.any([this.#stream.signal, this.#life.signal]);
    const listen = async (connected) => {
      for await (const [kind, data] of this.#api.events(this.#path("events"), signal)) {
        signal.throwIfAborted();
        if (kind === "snapshot") connected();
        this.#hear(kind, data);
        if (kind === "state" && data.status === "ended") return;
        if (kind === "state" && document.hidden) return;
      }
      throw new Error("The stream broke off.");
    };
    try {
      await this.#keepTrying(listen, signal);
    } catch {
      if (signal.aborted) return;
      Object.assign(this, { messages: [], state: IDLE, trouble: null }); // Nothing has been said in it yet.
    }
    this.#isFollowing = false;
    this.isLoaded = true;
    this.#changed();
  }

  #hear(kind, data) {
    if (kind === "snapshot") {
      Object.assign(this, { messages: data.messages, drafts: new Map(), trouble: null, isLoaded: true });
      this.#isFollowing = true;
    } else if (kind === "message") {
      this.messages.push(data);
      this.drafts.delete(data.id);
    } else if (kind === "delta") {
      this.drafts.set(data.id, (this.drafts.get(data.id) ?? "") + data.text);
    } else if (kind === "reset") {
      this.drafts.delete(data.id);
    } else if (kind === "state") {
      this.state = data;
    } else if (kind === "refused" && data.code !== "ended") {
      for (const message of this.outbox) if (message.id === data.id) message.error = data.error;
    }
    if (kind !== "delta") this.#settle();
    this.#changed();
  }

  // What was posted to a thread that ended without it is posted again, which finds it another.
  #settle() {
    if (!this.outbox.length) return;
    const said = new Set(this.messages.map((message) => message.id));
    this.outbox = this.outbox.filter((message) => !said.has(message.id));
    this.#save();
    if (this.state.status !== "ended") return;
    for (const message of this.outbox) message.isPosted = false;
    this.#flush();
  }

  async #flush() {
    if (this.#isFlushing || !this.#isOpen) return;
    this.#isFlushing = true;
    const next = () => this.outbox.find((message) => !(message.isPosted || message.error || message.hasLostFiles));
    for (let message = next(); message && !this.#life.signal.aborted; message = next()) {
      await this.#post(message);
      this.#save();
      this.#changed();
    }
    this.#isFlushing = false;
  }

  async #post(message) {
    const files = message.files.map(({ name, base64 }) => ({ name, base64 }));
    const body = { id: message.id, text: message.text, files };
    try {
      if (!this.#thread) await this.#findThread(); // Another tab may have started one.
      this.#thread ??= newId();
      this.#save();
      await this.#keepTrying(() => this.#api.request(this.#path("messages"), { body }));
      message.isPosted = true;
      if (!this.#isFollowing) this.#follow();
    } catch (error) {
      if (!(error instanceof Refusal)) return;
      if (error.code === "ended" && !this.#fixedThread && !message.hasMoved) {
        message.hasMoved = true;
        this.startAnother();
      } else {
        message.error = error.message || true;
      }
    }
  }

  startAnother() {
    this.#stream?.abort();
    this.#isFollowing = false;
    this.#thread = newId();
    Object.assign(this, { messages: [], drafts: new Map(), state: IDLE, isLoaded: true });
    this.#save();
    this.#changed();
  }

  type(text) {
    this.typed = text;
    this.#save();
  }

  send(text, files) {
    this.outbox.push({ id: newId(), text, files });
    this.type("");
    this.#changed();
    this.#flush();
  }

  takeBack(message) {
    this.outbox = this.outbox.filter((other) => other !== message);
    this.#save();
    this.#changed();
  }

  // A stop is not tried again, since by then it could end another reply.
  stop() {
    return this.#api.request(this.#path("stop"), { body: {} });
  }

  async rate(message, good) {
    await this.#api.request(this.#path("feedback"), { body: { message_id: message.id, good } });
    for (const said of this.messages) if (said.id === message.id) said.feedback = { good };
    this.#changed();
  }

  async contentOf(file) {
    if (file.base64) return new Blob([Uint8Array.from(atob(file.base64), (byte) => byte.charCodeAt(0))], { type: file.media_type });
    const path = this.#path(`files/${file.$file}`);
    return this.#keepTrying(async () => (await this.#api.request(path)).blob());
  }
}
