// Enqueues a job, publishes to "t", and prints the payloads that it then receives from "replies".
import pg from "pg";

const client = new pg.Client(JSON.parse(process.argv[2]));
await client.connect();

await client.query("BEGIN");
await client.query("SELECT pgjobs_enqueue($1, $2, priority => $3)", ["tests.topics.jobs.receipt", { n: 1 }, 5]);
await client.query("SELECT pgjobs_publish($1, $2, type => $3, key => $4)", ["t", { n: 2 }, "created", "k"]);
await client.query("COMMIT");

await client.query("SELECT pgjobs_subscribe($1, $2, types => $3, start => $4)", ["replies", "node", ["x"], "earliest"]);
const batches = [];
for (;;) {
  const { rows } = await client.query("SELECT * FROM pgjobs_receive($1, $2, $3)", ["replies", "node", 2]);
  if (rows.length === 0) break;
  batches.push(rows.map((row) => row.payload));
  await client.query("SELECT pgjobs_ack($1)", [rows[0].receipt]);
}
console.log(JSON.stringify(batches));
await client.end();
