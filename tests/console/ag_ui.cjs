// Holds a conversation with the protocol's own client, which rejects any stream that breaks its rules.
const { HttpAgent } = require("@ag-ui/client");

async function talk(url, token, ...said) {
  const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` }, threadId: token });
  const events = [];
  for (const [at, content] of said.entries()) {
    agent.addMessage({ id: `m${at}`, role: "user", content });
    await agent.runAgent({}, { onEvent: ({ event }) => void events.push(event) });
  }
  console.log(JSON.stringify({ events, messages: agent.messages }));
}

talk(...process.argv.slice(2));
