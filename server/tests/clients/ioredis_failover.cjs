// Adds to a set until its input ends. No command may fail, whatever becomes of the primary.
const { Cluster } = require("ioredis");

const patience = { retryDelayOnFailover: 100, retryDelayOnClusterDown: 100, maxRedirections: 300 };
const cluster = new Cluster([{ host: "127.0.0.1", port: Number(process.argv[2]) }], patience);
let isOver = false;
process.stdin.on("end", () => (isOver = true)).resume();

cluster.once("ready", async () => {
  for (let turn = 0; !isOver; turn++) {
    await cluster.sadd("{b}set", turn);
    await new Promise((resume) => setTimeout(resume, 5));
  }
  cluster.disconnect();
  console.log("done");
});
