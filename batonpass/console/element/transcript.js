// The list of messages. A row is made once and then updated, so that focus and pictures stay as they are.

class Transcript {
  #list = make("div", { className: "list" });
  #rows = new Map();
  #isAtEnd = true;
  #addresses = []; // Of pictures, which hold their memory until they are released.
  // A picture is fetched once it comes into view, since each one counts against the user's rate.
  #sight = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      this.#sight.unobserve(target);
      target.show();
    }
  });
  #conversation;
  #say;
  #actions;

  // `actions` has `edit(message)`, and `attempt(promise)`, which tells the user if that fails.
  constructor(conversation, say, actions) {
    this.#conversation = conversation;
    this.#say = say;
    this.#actions = actions;
    // The log is not a live region, or a screen reader would read out each piece of a reply. The element announces whole ones.
    this.log = make("div", { className: "log", role: "log", ariaLive: "off", ariaLabel: say("messages"), tabIndex: 0 }, this.#list);
    this.latest = iconButton("latest", say("latest"), () => {
      this.goToEnd();
      this.log.focus();
    });
    this.latest.hidden = true;
    let top = 0;
    this.log.onscroll = () => {
      const isNearEnd = this.log.scrollHeight - this.log.scrollTop - this.log.clientHeight < 32;
      if (isNearEnd || this.log.scrollTop < top) this.#isAtEnd = isNearEnd;
      top = this.log.scrollTop;
      this.latest.hidden = this.#isAtEnd;
    };
    const growth = new ResizeObserver(() => this.#isAtEnd && this.goToEnd());
    growth.observe(this.#list);
    growth.observe(this.log);
  }

  goToEnd() {
    this.#isAtEnd = true;
    this.log.scrollTop = this.log.scrollHeight;
  }

  close() {
    this.#sight.disconnect();
    this.#addresses.forEach(URL.revokeObjectURL);
  }

  render() {
    const { messages, drafts, outbox, state, isLoaded } = this.#conversation;
    const rows = new Map();
    const add = (key, create) => rows.set(key, this.#rows.get(key) ?? create()).get(key);
    const addMessage = (message) => this.#update(add(`message ${message.id}`, () => this.#row(message)), message);
    const addJoined = (name, after) => add(`joined ${name} ${after}`, () => make("p", { className: "event" }, this.#say("joined", { name })));

    if (isLoaded && this.#say("greeting")) addMessage({ id: "", role: "assistant", author: "system", text: this.#say("greeting") });
    let speaker = null;
    let last = "";
    for (const message of messages) {
      if (message.role === "staff" && message.author !== speaker) addJoined(message.author, last);
      if (message.role !== "user") speaker = message.role === "staff" ? message.author : null;
      last = message.id;
      addMessage(message);
    }
    if (state.staff && state.staff !== speaker) addJoined(state.staff, last);
    for (const [id, text] of drafts) addMessage({ id, role: "assistant", text });
    for (const message of outbox) addMessage({ ...message, role: "user", unsent: message });
    for (const { kind, text } of activities(this.#conversation, this.#say)) add(`${kind} ${text}`, () => activityRow(kind, text));
    this.#rows = rows;
    arrange(this.#list, [...rows.values()]);
  }

  #row(message) {
    const { role } = message;
    const name = role === "staff" ? message.author : this.#say(role === "user" ? "you" : "assistant");
    const author = make("p", { className: role === "staff" ? "author" : "unseen" }, name);
    const files = (message.files ?? []).map((file) => this.#file(file));
    const row = make("div", { className: `message ${role}` }, author, files.length > 0 && make("div", { className: "files" }, ...files));
    row.append(make("div", { className: "bubble" }, make("div", { className: "text" })), make("div", { className: "under" }));
    return row;
  }

  #update(row, message) {
    if (row.text !== message.text) {
      row.text = message.text;
      const blocks = message.role === "assistant" ? markedText(message.text) : plainText(message.text);
      row.querySelector(".text").replaceChildren(...blocks);
      row.querySelector(".bubble").hidden = !message.text;
    }
    let problem = message.error; // Its words, or `true` if the refusal had none.
    if (message.hasLostFiles) problem = this.#say("lostFiles");
    else if (message.error === true) problem = this.#say("failed");
    const stage = problem ?? message.at ?? (message.unsent ? "sending" : "writing");
    if (row.stage !== stage) {
      row.stage = stage;
      row.classList.toggle("unsent", Boolean(message.unsent));
      row.querySelector(".under").replaceChildren(...this.#under(message, problem));
      if (message.at) row.querySelector(".bubble").title = new Date(message.at).toLocaleString();
    }
    for (const thumb of row.querySelectorAll(".thumb")) thumb.ariaPressed = String(message.feedback?.good === thumb.matches(".good"));
  }

  #under(message, problem) {
    if (problem) {
      const edit = make("button", { type: "button", className: "word", onclick: () => this.#actions.edit(message.unsent) }, this.#say("edit"));
      return [make("span", { className: "problem" }, problem), edit];
    }
    if (message.unsent) return [make("span", { className: "sending" }, this.#say("sending"))];
    if (message.role === "user" || !message.at || message.author === "system") return [];
    const thumbs = ["good", "bad"].map((kind) => {
      const rate = () => this.#actions.attempt(this.#conversation.rate(message, kind === "good"));
      return iconButton("thumb", this.#say(kind), rate, `thumb ${kind}`);
    });
    return message.stopped ? [...thumbs, make("span", {}, this.#say("stopped"))] : thumbs;
  }

  #file(file) {
    const address = async () => {
      this.#addresses.push(URL.createObjectURL(await this.#conversation.contentOf(file)));
      return this.#addresses.at(-1);
    };
    const download = async () => make("a", { href: await address(), download: file.name }).click();
    const options = { type: "button", className: "file", ariaLabel: this.#say("download", { name: file.name }) };
    const button = make("button", { ...options, onclick: () => this.#actions.attempt(download()) }, icon("file"), make("bdi", {}, file.name));
    if (PICTURES.includes(file.media_type)) {
      const picture = make("img", { alt: file.name, onload: () => button.replaceChildren(picture) });
      button.show = () => address().then((src) => (picture.src = src), () => {}); // Else its name stays.
      this.#sight.observe(button);
    }
    return button;
  }
}

// What the user is waiting for.
function activities({ state, drafts, isOver }, say) {
  const found = state.tools.map((name) => ({ kind: "tool", text: say("tool", { name: name.replace(/[_-]+/g, " ") }) }));
  if (state.approvals) found.push({ kind: "clock", text: say("approval") });
  if (state.status === "replying" && !drafts.size && !state.tools.length && (state.can_stop || !state.approvals)) {
    found.push({ kind: "typing", text: say("replying") });
  }
  if (state.status === "staff" && !state.staff) found.push({ kind: "person", text: say("awaitingStaff") });
  if (state.status === "ended") found.push({ kind: "event", text: say(isOver ? "ended" : "endedForNow") });
  return found;
}

function activityRow(kind, text) {
  if (kind === "event") return make("p", { className: "event" }, text);
  const dots = make("span", { className: "dots" }, make("i"), make("i"), make("i"));
  const words = make("span", { className: kind === "typing" ? "unseen" : "" }, text);
  return make("p", { className: `activity ${kind}` }, kind in ICONS ? icon(kind) : dots, words);
}
