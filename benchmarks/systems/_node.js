// Runs a Node.js system as a worker, or as a producer that answers the requests of _node.py.
import { openSync, writeSync } from "node:fs";
import { createInterface } from "node:readline";
import pg from "pg";

export const connectionString = process.env.DATABASE_URL;

const now = () => Number(process.hrtime.bigint()) / 1e9; // The clock of Python's time.monotonic().
const payload = (n) => ({ n, email: `user${n}@example.com` });

export async function main(system) {
  const [role, fifo] = process.argv.slice(2);
  await (role === "work" ? system.work(noopJob(openSync(fifo, "w"))) : produce(system));
}

function noopJob(fifo) {
  const starts = new Float64Array(512); // 4096 bytes: the most that a pipe keeps in one piece.
  let used = 0;
  const flush = () => {
    if (used) writeSync(fifo, starts, 0, used * 8);
    used = 0;
  };
  setInterval(flush, 10);
  return ({ n }) => {
    starts[used++] = n;
    starts[used++] = now();
    if (used === starts.length) flush();
  };
}

async function produce(system) {
  const client = new pg.Client({ connectionString });
  await client.connect();
  const requests = {
    install: system.install,
    async enqueueMany(start, stop) {
      for (let first = start; first < stop; first += system.chunk) {
        const length = Math.min(system.chunk, stop - first);
        await system.enqueueMany(Array.from({ length }, (_, i) => payload(first + i)));
      }
    },
    async timeEnqueues(start, stop) {
      const times = [];
      for (let n = start; n < stop; n++) {
        const began = now();
        await client.query("BEGIN");
        await system.enqueue(client, payload(n));
        await client.query("COMMIT");
        times.push([began, now()]);
      }
      return times;
    },
  };
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    console.log(JSON.stringify((await requests[name](...args)) ?? null));
  }
  process.exit();
}
