"""Durable cycles a second (propose, decide, redeem, report) on each store, beside the peers.

Every round measures each contender once, so that a noisy minute does not favour one. Medians are shown.
"""

import argparse
import statistics
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks import peers
from benchmarks.chart import bar_chart
from benchmarks.load import cpu_seconds, gate, median_ms, rate
from gate_service.cli.output import print_table

IDLE, VAULT, BARRIER = "FastAPI route that does nothing", "Vault, wrap + unwrap", "agentbarrier, in process"
GATES = {
    "Gate on Redis, 2 workers": {"store": "redis", "workers": 2},
    "Gate on Redis": {"store": "redis"},
    "Gate on SQLite": {"store": "sqlite"},
}


def measure(rounds, seconds):
    samples = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        idle_port, idle_request = stack.enter_context(peers.idle_route())
        vault = stack.enter_context(peers.vault()) if peers.VAULT else None
        gates = {name: stack.enter_context(gate(**shape)) for name, shape in GATES.items()}
        for _ in range(rounds):
            samples[IDLE]["rate"].append(uvloop.run(rate([idle_port], idle_request, seconds)))
            for name, site in gates.items():
                pids = {
                    "service": site.servers[0].process.pid,
                    "redis": site.redis and site.redis.process.pid,
                }
                before = {part: cpu_seconds(pid) for part, pid in pids.items() if pid}
                cycles = uvloop.run(rate(site.ports, site.client.cycle, seconds))
                samples[name]["rate"].append(cycles)
                for part, spent in before.items():
                    samples[name][part].append(
                        (cpu_seconds(pids[part]) - spent) / (cycles * seconds * 1.1) * 1e6
                    )
                samples[name]["alone"].append(uvloop.run(median_ms(site.ports[0], site.client.cycle)))
            samples[BARRIER]["rate"].append(peers.agentbarrier_rate(seconds))
            if vault:
                samples[VAULT]["rate"].append(uvloop.run(rate(vault[:1], vault[1], seconds)))
                samples[VAULT]["alone"].append(uvloop.run(median_ms(*vault)))
    return samples


def report(samples):
    medians = {
        name: {what: statistics.median(each) for what, each in row.items()} for name, row in samples.items()
    }
    columns = {"alone": ".2f", "service": ".0f", "redis": ".0f"}
    print_table(
        ["", "a second", "range", "redeem alone, ms", "service CPU, us", "Redis CPU, us"],
        [
            [
                name,
                f"{row['rate']:.0f}",
                f"{min(samples[name]['rate']):.0f} to {max(samples[name]['rate']):.0f}",
            ]
            + [format(row[what], style) if what in row else "" for what, style in columns.items()]
            for name, row in medians.items()
        ],
    )
    for name, row in medians.items():
        if name.startswith("Gate"):
            ratios = [
                f"{4 * row['rate'] / medians[IDLE]['rate']:.0%} of the idle route's requests (4 a cycle)"
            ]
            ratios.append(f"{row['rate'] / medians[BARRIER]['rate']:.2f}x agentbarrier")
            if VAULT in medians:
                ratios.append(f"{row['rate'] / medians[VAULT]['rate']:.2f}x Vault")
                ratios.append(f"a redeem in {row['alone'] / medians[VAULT]['alone']:.2f} of an unwrap's time")
            print(f"{name}: {', '.join(ratios)}")
    if VAULT not in medians:
        print("Vault was left out. Put conda-forge's `vault` on the PATH, or name it in VAULT.")
    return {name: row["rate"] for name, row in medians.items() if name != IDLE}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    options = parser.parse_args()
    rates = report(measure(options.rounds, options.seconds))
    if options.chart:
        options.chart.write_text(bar_chart("Durable cycles a second", rates))
