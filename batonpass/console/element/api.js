// Requests to the console, with a token that is renewed when it is turned down.

const REQUEST_MS = 60_000;
const SILENCE_MS = 40_000; // The console sends something at least every 15 seconds.

class SignedOut extends Error {}

class Api {
  #base;
  #getToken;
  #onOtherUser;
  #token = null;
  chat = null; // Whose token it is, and what they may send.

  constructor(server, getToken, onOtherUser) {
    this.#base = `${server.replace(/\/$/, "")}/api/v1`;
    this.#getToken = getToken;
    this.#onOtherUser = onOtherUser;
  }

  // Somebody else may have signed in since the last token, and nothing of one user's may be sent as the other's.
  async #freshToken() {
    const token = await this.#getToken();
    const response = await this.#fetch("/chat", token, {});
    if (!response.ok) throw Object.assign(new Error(`The console answered ${response.status} to the token.`), waitOf(response));
    const chat = await response.json();
    if (this.chat && (chat.user !== this.chat.user || chat.pipeline !== this.chat.pipeline)) {
      this.#onOtherUser();
      throw new SignedOut();
    }
    this.chat = chat;
    return token;
  }

  signIn() {
    this.#token ??= this.#freshToken().catch((error) => {
      this.#token = null;
      throw error;
    });
    return this.#token;
  }

  #fetch(path, token, { body, signal = AbortSignal.timeout(REQUEST_MS) }) {
    const headers = { Authorization: `Bearer ${token}` };
    const method = body ? "POST" : "GET";
    return fetch(this.#base + path, { method, headers, signal, body: body && JSON.stringify(body), credentials: "omit" });
  }

  // Throws a `Refusal` if trying again would not help.
  async request(path, options = {}) {
    const used = this.signIn();
    let response = await this.#fetch(path, await used, options);
    if (response.status === 401) {
      if (this.#token === used) this.#token = null;
      response = await this.#fetch(path, await this.signIn(), options);
    }
    if (response.ok) return response;
    if (response.status >= 500 || [401, 408, 429].includes(response.status)) {
      throw Object.assign(new Error(`The console answered ${response.status}.`), waitOf(response));
    }
    const { error, code } = await response.json().catch(() => ({}));
    throw new Refusal(error ?? "", { status: response.status, code });
  }

  // `EventSource` cannot send a token.
  async *events(path, signal) {
    const silence = new AbortController();
    let timer = setTimeout(() => silence.abort(), SILENCE_MS);
    try {
      const response = await this.request(path, { signal: AbortSignal.any([signal, silence.signal]) });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let unread = "";
      for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), SILENCE_MS);
        const blocks = (unread + piece.value).split("\n\n");
        unread = blocks.pop();
        for (const block of blocks) {
          const [, kind, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
          if (kind) yield [kind, JSON.parse(data)];
        }
      }
    } finally {
      clearTimeout(timer);
      silence.abort();
    }
  }
}

const waitOf = (response) => ({ waitMs: 1000 * Number(response.headers.get("Retry-After")) || 0 });

// Ends early when the network comes back.
function pause(milliseconds) {
  const over = AbortSignal.timeout(milliseconds);
  return new Promise((resolve) => {
    over.onabort = resolve;
    addEventListener("online", resolve, { signal: over });
  });
}
