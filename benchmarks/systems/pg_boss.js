import { PgBoss } from "pg-boss";
import { connectionString, main } from "./_node.js";

const boss = new PgBoss({ connectionString, useListenNotify: true });
boss.on("error", console.error);

await main({
  chunk: 5000,
  async install() {
    await boss.start();
    await boss.createQueue("noop", { notify: true });
  },
  enqueue: (client, payload) =>
    boss.send("noop", payload, { db: { executeSql: (text, values) => client.query(text, values) } }),
  enqueueMany: (payloads) =>
    boss.insert(
      "noop",
      payloads.map((data) => ({ data })),
    ),
  async work(noop) {
    await boss.start();
    const options = {
      batchSize: 2000,
      burstWhenBatchFull: true,
      pollingIntervalSeconds: 0.5,
      notifyPollingIntervalSeconds: 0.5,
    };
    await boss.work("noop", options, async (jobs) => jobs.forEach((job) => noop(job.data)));
  },
});
