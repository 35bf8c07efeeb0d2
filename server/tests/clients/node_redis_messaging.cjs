// node-redis's client-side cache and pub/sub. The argument is the port.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { createClient, BasicClientSideCache } = require("redis");

function connect(options) {
  const url = `redis://127.0.0.1:${process.argv[2]}`;
  return createClient({ url, ...options }).on("error", assert.ifError).connect();
}

// The caller's time limit ends a wait that never does.
async function eventually(condition) {
  while (!(await condition())) await sleep(5);
}

async function caching(writer) {
  const clientSideCache = new BasicClientSideCache();
  const cached = await connect({ RESP: 3, clientSideCache });
  await writer.mSet({ a: "1", b: "2" });
  assert.deepEqual([await cached.get("a"), await cached.get("a")], ["1", "1"]);
  assert.equal(clientSideCache.stats().hitCount, 1);
  await writer.set("a", "3");
  await eventually(async () => (await cached.get("a")) === "3");
  assert.deepEqual(await cached.mGet(["a", "b"]), ["3", "2"]);
  await writer.flushAll();
  await eventually(() => clientSideCache.size() === 0);
  await cached.close();
}

async function messages(writer, RESP) {
  const ear = await connect({ RESP });
  const heard = [];
  const hear = (message, channel) => heard.push(`${channel} ${message}`);
  await Promise.all([ear.subscribe("news", hear), ear.pSubscribe("room:*", hear), ear.sSubscribe("local", hear)]);
  const sent = [writer.publish("room:1", "one"), writer.sPublish("local", "two"), writer.publish("news", "three")];
  assert.deepEqual(await Promise.all(sent), [1, 1, 1]);
  await eventually(() => heard.length === 3);
  assert.deepEqual(heard, ["room:1 one", "local two", "news three"]);
  await Promise.all([ear.unsubscribe(), ear.pUnsubscribe(), ear.sUnsubscribe()]);
  assert.equal(await writer.publish("news", "unheard"), 0);
  await ear.close();
}

async function main() {
  const writer = await connect({});
  await caching(writer);
  await messages(writer, 2);
  await messages(writer, 3);
  await writer.close();
  console.log("done");
}

main();
