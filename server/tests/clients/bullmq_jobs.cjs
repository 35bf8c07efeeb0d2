// BullMQ, with its default key names. Arguments: the port, and the name of a scenario.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };
const opened = [];

async function open(part) {
  opened.unshift(part.on("error", assert.ifError));
  await part.waitUntilReady();
  return part;
}

const queue = (name) => open(new Queue(name, { connection }));
const worker = (name, work, options) => open(new Worker(name, work, { connection, ...options }));
// Reading from the stream's start means that no event is missed.
const events = (name) => open(new QueueEvents(name, { connection, lastEventId: "0" }));

function collect(emitter, event, count) {
  const seen = [];
  return new Promise((resolve) => emitter.on(event, (item) => seen.push(item) === count && resolve(seen)));
}

const scenarios = {
  async each_job_runs_once() {
    const [mail, log] = [await queue("mail"), await events("mail")];
    const data = Array.from({ length: 300 }, (_, n) => ({ n, text: 'é "/\n', list: [null, 1.5, {}] }));
    const completed = collect(log, "completed", data.length);
    const seen = [];
    for (let count = 0; count < 3; count++) {
      await worker("mail", async (job) => (seen.push(job.data), job.data.n * 2), { concurrency: 5 });
    }
    await mail.addBulk(data.map((data) => ({ name: "send", data, opts: { removeOnComplete: 10 } })));
    const results = (await completed).map((event) => event.returnvalue);
    assert.deepEqual(results.sort((a, b) => a - b), data.map(({ n }) => n * 2));
    assert.deepEqual(seen.sort((a, b) => a.n - b.n), data);
    assert.deepEqual(await mail.getJobCounts("completed", "active", "failed"), { completed: 10, active: 0, failed: 0 });
    await mail.obliterate();
    assert.equal(await mail.getCompletedCount(), 0);
  },

  async priorities() {
    const [mail, log] = [await queue("mail"), await events("mail")];
    for (const priority of [3, 1, 2]) await mail.add("send", {}, { priority, jobId: `job${priority}` });
    await mail.add("send", {}, { priority: 1, jobId: "job3" });
    const completed = collect(log, "completed", 3);
    await worker("mail", async () => {});
    assert.deepEqual((await completed).map((event) => event.jobId), ["job1", "job2", "job3"]);
  },

  async delays() {
    const [mail, log] = [await queue("mail"), await events("mail")];
    await worker("mail", async (job) => Date.now() - job.timestamp);
    const distant = await mail.add("distant", {}, { delay: 3_600_000 });
    const soon = await mail.add("soon", {}, { delay: 300 });
    assert.ok((await soon.waitUntilFinished(log)) >= 300);
    assert.equal(await distant.getState(), "delayed");
    await distant.promote();
    assert.ok((await distant.waitUntilFinished(log)) < 3_600_000);
  },

  async retries() {
    const [mail, log] = [await queue("mail"), await events("mail")];
    await worker("mail", async (job) => {
      if (job.attemptsMade < job.data.failures) throw new Error(`attempt ${job.attemptsMade + 1}`);
      return job.attemptsMade;
    });
    const options = { attempts: 3, backoff: { type: "exponential", delay: 20 } };
    assert.equal(await (await mail.add("flaky", { failures: 2 }, options)).waitUntilFinished(log), 2);
    const failed = once(log, "failed");
    const broken = await mail.add("broken", { failures: 3 }, options);
    assert.equal((await failed)[0].failedReason, "attempt 3");
    assert.equal((await mail.getJob(broken.id)).stacktrace.length, 3);
    const completed = once(log, "completed");
    await broken.retry();
    assert.equal((await completed)[0].returnvalue, 3);
  },

  async flows() {
    const [flows, log] = [await open(new FlowProducer({ connection })), await events("totals")];
    const sum = async (job) => Object.values(await job.getChildrenValues()).reduce((a, b) => a + b, job.data.n);
    for (const name of ["totals", "parts", "items"]) await worker(name, sum, { concurrency: 3 });
    const node = (queueName, n, children) => ({ name: "sum", queueName, data: { n }, children });
    const part = (n) => node("parts", n, [node("items", n * 10), node("items", n * 100)]);
    const tree = await flows.add(node("totals", 0, [part(1), part(2), part(3)]));
    assert.equal(await tree.job.waitUntilFinished(log), 666);

    await worker("faults", () => Promise.reject(new Error("no")));
    const failed = once(log, "failed");
    await flows.add(node("totals", 0, [{ ...node("faults", 0), opts: { failParentOnFailure: true } }]));
    assert.match((await failed)[0].failedReason, /^child bull:faults:.* failed$/);
  },
};

scenarios[process.argv[3]]().then(async () => {
  for (const part of opened) await part.close();
  console.log("done");
});
