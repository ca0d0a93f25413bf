import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { connectionString, main } from "./_node.js";

const logger = new Logger(() => (level, message) => level === "error" && console.error(message));
let utils;

await main({
  chunk: 5000,
  async install() {
    utils = await makeWorkerUtils({ connectionString, logger });
    await utils.migrate();
  },
  enqueue: (client, payload) =>
    client.query({
      name: "enqueue",
      text: "SELECT id FROM graphile_worker.add_job('noop', $1)",
      values: [payload],
    }),
  enqueueMany: (payloads) => utils.addJobs(payloads.map((payload) => ({ identifier: "noop", payload }))),
  work: (noop) =>
    run({
      connectionString,
      logger,
      taskList: { noop },
      preset: {
        worker: {
          concurrentJobs: 4,
          localQueue: { size: 5000 },
          completeJobBatchDelay: 0,
          failJobBatchDelay: 0,
        },
      },
    }),
});
