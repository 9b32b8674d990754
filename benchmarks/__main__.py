"""Run the benchmarks and print a Markdown table: `python -m benchmarks [NAME...] [--chart FILE.png]`."""

import argparse
import asyncio
import gc
import os
import platform
import sqlite3
from importlib.metadata import version

from .chart import draw
from .checkpoints import latest, many_workflows, shapes
from .commands import commands, migration, shared_stores
from .detection import known_values
from .history import history, long_history
from .langgraph_peer import peer
from .large import large_results, many_scopes
from .processes import processes
from .rotation import rotation
from .scaling import scaling
from .tenants import tenants
from .turns import turns
from .workflows import workflows

GROUPS = {
    group.__name__: group
    for group in (
        workflows,
        shapes,
        latest,
        history,
        long_history,
        turns,
        rotation,
        commands,
        shared_stores,
        migration,
        scaling,
        known_values,
        large_results,
        many_scopes,
        many_workflows,
        processes,
        tenants,
        peer,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(GROUPS)}")
    parser.add_argument("--chart")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(GROUPS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    packages = ", ".join(f"{name} {version(name)}" for name in ("agent-framework-core", "cryptography"))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {packages}\n")
    print("| Work | Baseline | Measured | Ratio |\n|---|--:|--:|--:|")
    rows = []
    for name in arguments.names or GROUPS:
        gc.collect()
        gc.freeze()  # or each full collection would walk LangGraph and matplotlib, which only this program imports
        for row in asyncio.run(GROUPS[name]()):
            print(f"| {row.work} | {row.baseline} | {row.ours} | {row.ratio:.3g} |", flush=True)
            rows.append(row)
    if arguments.chart:
        draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
