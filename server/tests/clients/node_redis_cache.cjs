// node-redis, used as a cache. Arguments: the port, and the client's options as JSON.
const assert = require("node:assert/strict");
const { createClient, RESP_TYPES } = require("redis");

async function main(port, options) {
  const cache = createClient({ url: `redis://127.0.0.1:${port}/2`, name: "web", ...options });
  await cache.on("error", assert.ifError).connect();
  const { name, db, resp } = await cache.clientInfo();
  assert.deepEqual([name, db, resp], ["web", 2, options.RESP ?? resp]);

  const image = Buffer.alloc(300_000, "\x00\r\n\xff", "latin1");
  const binary = cache.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer });
  assert.equal(await cache.get("image"), null);
  assert.equal(await cache.set("image", image, { expiration: { type: "PX", value: 3_600_000 } }), "OK");
  assert.equal(await cache.set("image", "other", { condition: "NX" }), null);
  assert.deepEqual(await binary.get("image"), image);
  assert.ok((await cache.pTTL("image")) > 3_000_000);

  // Commands of one tick go out as one pipeline.
  const ids = Array.from({ length: 500 }, (_, index) => index + 1);
  assert.deepEqual(await Promise.all(ids.map(() => cache.incr("hits"))), ids);
  await assert.rejects(cache.incr("image"), /not an integer/);

  await cache.mSet(ids.map((id) => [`session:${id}`, `${id}`]));
  assert.deepEqual(await cache.mGet(["session:7", "missing"]), ["7", null]);
  for await (const keys of cache.scanIterator({ MATCH: "session:*", COUNT: 50 })) {
    if (keys.length > 0) await cache.del(keys);
  }
  assert.deepEqual((await cache.keys("*")).sort(), ["hits", "image"]);

  await cache.close();
  console.log("done");
}

main(Number(process.argv[2]), JSON.parse(process.argv[3]));
