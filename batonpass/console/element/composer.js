// The box in which the user writes, with the files that they have chosen.

class Composer {
  #files = [];
  #preparing = Promise.resolve();
  #chosen = make("div", { className: "chosen" });
  #conversation;
  #say;
  #actions;

  // `actions` has `sent()`, and `attempt(promise)`, which tells the user if that fails.
  constructor(conversation, say, actions) {
    this.#conversation = conversation;
    this.#say = say;
    this.#actions = actions;
    const label = say("placeholder");
    this.box = make("textarea", { rows: 1, dir: "auto", placeholder: label, ariaLabel: label, enterKeyHint: "send" });
    this.picker = make("input", { type: "file", multiple: true, hidden: true });
    this.attach = iconButton("attach", say("attach"), () => this.picker.click());
    this.stop = iconButton("stop", say("stop"), () => {
      actions.attempt(conversation.stop());
      this.box.focus();
    });
    this.send = iconButton("send", say("send"), () => this.#submit());
    this.form = make("div", { className: "composer" }, this.#chosen, make("div", { className: "line" }, this.attach, this.box, this.stop, this.send), this.picker);

    this.box.oninput = () => {
      conversation.type(this.box.value);
      this.render();
    };
    this.box.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#submit();
    };
    this.box.onpaste = (event) => {
      if (!event.clipboardData.getData("text")) this.add(event.clipboardData.files);
    };
    this.picker.onchange = () => {
      this.add(this.picker.files);
      this.picker.value = "";
    };
  }

  get takesFiles() {
    return this.#conversation.limits?.file_types.length > 0;
  }

  add(chosen) {
    if (!this.takesFiles) return;
    const files = [...chosen];
    const prepare = async () => {
      const refusals = [];
      for (const file of files) {
        const preparing = prepared(file, this.#files, this.#conversation.limits, this.#say);
        await preparing.then((ready) => this.#setFiles([...this.#files, ready]), (error) => refusals.push(error));
      }
      if (refusals.length) throw refusals[0];
    };
    this.#preparing = this.#preparing.then(() => this.#actions.attempt(prepare()));
  }

  edit(message) {
    this.#conversation.type([message.text, this.box.value].filter(Boolean).join("\n"));
    this.#setFiles([...message.files, ...this.#files]);
    this.#conversation.takeBack(message);
    this.box.focus();
  }

  #setFiles(files) {
    this.#files = files;
    const chips = files.map((file) => {
      const remove = () => {
        this.#setFiles(files.filter((other) => other !== file));
        this.box.focus();
      };
      const button = iconButton("remove", this.#say("remove", { name: file.name }), remove);
      return make("span", { className: "file" }, icon("file"), make("bdi", {}, file.name), button);
    });
    this.#chosen.replaceChildren(...chips);
    this.render();
  }

  // A photo that is still being made smaller goes with the text that was typed for it.
  async #submit() {
    await this.#preparing;
    const text = this.box.value.trim();
    if (this.#conversation.isOver || !(text || this.#files.length)) return;
    this.#conversation.send(text, this.#files);
    this.#setFiles([]);
    this.#actions.sent();
    this.box.focus();
  }

  render() {
    const { typed, limits, state, isOver } = this.#conversation;
    if (this.box.value !== typed) this.box.value = typed;
    this.box.readOnly = isOver;
    this.attach.hidden = !this.takesFiles;
    this.picker.accept = ["image/*", ...(limits?.file_types ?? [])].join(",");
    if (!state.can_stop && this.stop.matches(":focus")) this.box.focus();
    this.stop.hidden = !state.can_stop;
    this.send.ariaDisabled = String(isOver || !(typed.trim() || this.#files.length));
    this.box.style.height = "auto";
    this.box.style.height = `${this.box.scrollHeight}px`;
  }
}
