// Adds empty jobs while a worker runs them, and prints the seconds from the first to the last.
// Arguments: the host, the port, and the number of jobs.
const assert = require("node:assert/strict");
const { Queue, Worker } = require("bullmq");

const BULK = 100;
const CONCURRENCY = 50;

async function main(connection, jobs) {
  const queue = new Queue("bench", { connection, defaultJobOptions: { removeOnComplete: true } });
  const worker = new Worker("bench", async () => {}, { connection, concurrency: CONCURRENCY });
  queue.on("error", assert.ifError);
  worker.on("error", assert.ifError).on("failed", (_, error) => assert.ifError(error));
  await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);
  let completed = 0;
  const finished = new Promise((resolve) => worker.on("completed", () => ++completed === jobs && resolve()));

  const start = performance.now();
  for (let added = 0; added < jobs; added += BULK) {
    const length = Math.min(BULK, jobs - added);
    await queue.addBulk(Array.from({ length }, (_, index) => ({ name: "send", data: { user: added + index } })));
  }
  await finished;
  console.log((performance.now() - start) / 1000);

  await worker.close();
  await queue.obliterate();
  await queue.close();
}

main({ host: process.argv[2], port: Number(process.argv[3]) }, Number(process.argv[4]));
