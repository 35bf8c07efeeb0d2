// ioredis, used as a cache. Arguments: the port, and the client's options as JSON.
const assert = require("node:assert/strict");
const Redis = require("ioredis");

async function main(port, options) {
  const cache = new Redis({ host: "127.0.0.1", port, db: 2, connectionName: "web", ...options });
  cache.on("error", assert.ifError);
  assert.match(await cache.client("INFO"), RegExp(`name=web .* db=2 .* resp=${options.protocol ?? ""}`));

  const page = Buffer.alloc(300_000, "\x00\r\n\xff", "latin1");
  assert.equal(await cache.get("page"), null);
  assert.equal(await cache.set("page", page, "EX", 3600, "NX"), "OK");
  assert.equal(await cache.set("page", "other", "NX"), null);
  assert.deepEqual(await cache.getBuffer("page"), page);
  assert.ok((await cache.ttl("page")) > 3000);

  const keys = Array.from({ length: 500 }, (_, index) => `user:${index}`);
  await Promise.all(keys.map((key) => cache.set(key, key)));
  assert.deepEqual(await cache.mget(...keys, "missing"), [...keys, null]);
  const found = await cache.scanStream({ match: "user:*", count: 50 }).toArray();
  assert.equal(await cache.unlink(found.flat()), keys.length);

  const [first, wrong, second] = await cache.pipeline().incr("hits").incr("page").incrby("hits", 2).exec();
  assert.deepEqual([first[1], second[1]], [1, 3]);
  assert.equal(wrong[0].message, "ERR value is not an integer or out of range");

  assert.equal(await cache.dbsize(), 2);
  assert.equal(await cache.quit(), "OK");
  console.log("done");
}

main(Number(process.argv[2]), JSON.parse(process.argv[3]));
