// oidc-provider on loopback. Each line of input says who signs in next, and may change the ID tokens that it gives.

import { createSign, generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const [key, strangersKey] = [newKey(), newKey()];
let next = {};
let lastToken;

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "console", client_secret: "only-for-tests", redirect_uris: [callback] }],
  jwks: { keys: [key.export({ format: "jwk" })] },
  cookies: { keys: ["only-for-tests"] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } },
  ttl: { AccessToken: 60, Grant: 60, IdToken: 60, Interaction: 60, Session: 60 },
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, email: next.email, groups: next.groups }) }),
});

function signed(token, changes, by) {
  const [header, claims] = token.split(".");
  const changed = { ...JSON.parse(Buffer.from(claims, "base64url")), ...changes };
  const content = `${header}.${Buffer.from(JSON.stringify(changed)).toString("base64url")}`;
  return `${content}.${createSign("RSA-SHA256").update(content).sign(by, "base64url")}`;
}

provider.use(async (context, proceed) => {
  await proceed();
  if (!context.body?.id_token) return;
  if (next.replays) context.body.id_token = lastToken;
  else if (next.changes) context.body.id_token = signed(context.body.id_token, next.changes, next.forges ? strangersKey : key);
  else lastToken = context.body.id_token;
});

async function interact(request, response) {
  if (next.declines) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: next.id, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId: next.id }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction") ? interact : serve)(request, response))
  .listen(port, "127.0.0.1", async () => {
    for await (const line of createInterface({ input: process.stdin })) {
      next = JSON.parse(line);
      console.log("ready");
    }
    process.exit();
  });
