// An executor for Node 20+. It reads {"token", "tool", "args"} on stdin, redeems it, runs the tool, reports.
import { randomUUID } from "node:crypto";
import { appendFile } from "node:fs/promises";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const { GATE_URL = "http://127.0.0.1:8420", GATE_API_KEY } = process.env;

const tools = {
  async issue_refund({ order_id, amount }) {
    await appendFile("refunds.log", `${order_id} ${amount}\n`);
    return { refunded: order_id };
  },
};

// JSON.parse rounds an integer past 2^53, and the tool would get a neighbour of the approved id.
function parseExactly(json) {
  JSON.parse(json); // from here on it is known to be JSON, which the pattern reads in one pass
  const mark = randomUUID();
  const marked = json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g, (token) =>
    token[0] === '"' || Math.abs(token) <= Number.MAX_SAFE_INTEGER ? token : `"${mark}${token}"`,
  );
  const isMarked = (value) => typeof value === "string" && value.startsWith(mark);
  return JSON.parse(marked, (_, value) => (isMarked(value) ? BigInt(value.slice(mark.length)) : value));
}

// JSON.stringify throws on a BigInt, which a tool may well return.
const stringify = (data) => JSON.stringify(data, (_, value) => (typeof value === "bigint" ? String(value) : value));

// Every try carries the same Idempotency-Key, so a lost reply does not lose the approval.
async function post(path, body) {
  const headers = {
    Authorization: `Bearer ${GATE_API_KEY}`,
    "Content-Type": "application/json",
    "Idempotency-Key": randomUUID(),
  };
  for (const pause of [0, 250, 1000]) {
    await sleep(pause);
    try {
      const signal = AbortSignal.timeout(10_000);
      const response = await fetch(GATE_URL + path, { method: "POST", headers, body, signal, redirect: "error" });
      if (response.status < 500) return { ok: response.status === 200, ...(await response.json()) };
    } catch {} // no reply
  }
  return { ok: false, code: "unavailable" };
}

async function execute(request) {
  let tool, args;
  try {
    ({ tool, args } = parseExactly(request));
  } catch {
    return { refused: "bad_json" };
  }
  if (typeof tool !== "string" || !Object.hasOwn(tools, tool)) return { refused: "no_such_tool" };

  const grant = await post("/v1/redeem", request); // the very text that `args` was read from
  if (!grant.ok) return { refused: grant.code };

  let outcome;
  try {
    outcome = { status: "succeeded", result: await tools[tool](args, grant) };
  } catch (error) {
    outcome = { status: "failed", result: String(error) };
  }
  const report = await post(`/v1/calls/${grant.id}/outcome`, stringify(outcome));
  return { ...outcome, reported: report.ok };
}

const answer = await execute(await text(process.stdin));
console.log(stringify(answer));
process.exitCode = answer.status === "succeeded" ? 0 : 1;
