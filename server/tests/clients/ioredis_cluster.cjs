// Counts in each of the given hash tags, with plain commands and with scripts, until its input ends.
const assert = require("node:assert");
const { Cluster } = require("ioredis");

const [port, ...tags] = process.argv.slice(2);
const cluster = new Cluster([{ host: "127.0.0.1", port: Number(port) }]);
let isOver = false;
process.stdin.on("end", () => (isOver = true)).resume();

async function count(tag) {
  for (let turn = 1; !isOver; turn++) {
    assert.equal(await cluster.incr(`{${tag}}plain`), turn);
    assert.equal(await cluster.eval("return redis.call('rpush', KEYS[1], 1)", 1, `{${tag}}list`), turn);
  }
}

cluster.once("ready", async () => {
  const counting = Promise.all(tags.map(count));
  console.log("running");
  await counting;
  cluster.disconnect();
  console.log("done");
});
