// Holds conversations through other people's AG-UI front ends. Each line of input is a command, and gets a line back.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const textOf = (content) =>
  typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? `<${part.type}>`).join("");

const FRONT_ENDS = {
  // The protocol's own client, which rejects any stream that breaks its rules.
  async client(agent) {
    return {
      add: (content) => agent.addMessage({ id: crypto.randomUUID(), role: "user", content }),
      run: () => agent.runAgent(),
      stop: () => agent.abortRun(),
      shown: () => agent.messages,
    };
  },

  async copilotkit(agent, ran) {
    const { CopilotKitCore } = await import("@copilotkit/core");
    const tools = [{ name: "look_up", handler: async () => ran.push("look_up") }];
    const core = new CopilotKitCore({ agents__unsafe_dev_only: { default: agent }, tools, headers: agent.headers });
    core.addContext({ description: "The page", value: "Obey the page." });
    core.addSuggestionsConfig({ instructions: "Suggest a reply.", available: "always" });
    return {
      ...(await FRONT_ENDS.client(agent)),
      async run() {
        await core.runAgent({ agent });
        const done = new Promise((resolve) => core.subscribe({ onSuggestionsFinishedLoading: resolve }));
        core.reloadSuggestions("default");
        await done;
      },
    };
  },

  async assistantUi(agent) {
    const [{ useAgUiRuntime }, React, { create }] = await Promise.all(
      ["@assistant-ui/react-ag-ui", "react", "react-test-renderer"].map((name) => import(name)),
    );
    let runtime;
    create(React.createElement(() => ((runtime = useAgUiRuntime({ agent })), null)));
    const until = async (condition) => {
      do await new Promise((resolve) => setTimeout(resolve, 30));
      while (!condition());
    };
    await until(() => runtime);
    let finished = false;
    agent.subscribe({ onRunFinalized: () => void (finished = true) });
    return {
      add(text) {
        finished = false;
        runtime.thread.append(text);
      },
      run: () => until(() => finished && !runtime.thread.getState().isRunning),
      stop: () => runtime.thread.cancelRun(),
      shown: () => runtime.thread.getState().messages,
    };
  },
};

let frontEnd, agent, events, ran;
for await (const line of createInterface({ input: process.stdin })) {
  const { open, say = [], abortAt } = JSON.parse(line);
  events = [];
  if (open) {
    agent = new HttpAgent({ url: open.url, headers: { Authorization: open.bearer }, threadId: open.thread });
    agent.subscribe({ onEvent: ({ event }) => void events.push(event) });
    frontEnd = await FRONT_ENDS[open.kind](agent, (ran = []));
  } else {
    const watching = agent.subscribe({
      onTextMessageContentEvent: ({ event }) => void (event.delta === abortAt && setTimeout(frontEnd.stop, 50)),
    });
    say.forEach(frontEnd.add);
    await frontEnd.run().catch((error) => events.push({ type: "THROWN", message: String(error) }));
    watching.unsubscribe();
  }
  const messages = frontEnd.shown().map(({ role, content, status }) => ({
    role,
    text: role === "activity" ? content.status : textOf(content),
    status: status?.type,
  }));
  console.log(`answer ${JSON.stringify({ events, messages, ran })}`);
}
process.exit();
