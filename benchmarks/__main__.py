"""Run the benchmarks and print a Markdown table: `python -m benchmarks [NAME...]`."""

import argparse
import asyncio
import gc
import os
import pkgutil
import platform
import sqlite3
from importlib.metadata import version

GROUPS = {
    "turns": ["turns", "turns_on_servers", "vault_size"],
    "peers": ["peers"],
    "history": ["long_history", "large_save", "third_party_history"],
    "workflows": ["workflows"],
    "large": ["large_checkpoint", "many_scopes"],
    "checkpoints": ["shapes", "latest", "many_workflows"],
    "scaling": ["scaling"],
    "processes": ["processes"],
    "tenants": ["tenants"],
    "detection": ["known_values"],
    "rotation": ["rotation"],
    "commands": ["commands", "shared_stores", "migration"],
}
MODULES = {name: module for module, names in GROUPS.items() for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(MODULES)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(MODULES):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    packages = ", ".join(f"{name} {version(name)}" for name in ("agent-framework-core", "cryptography"))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {packages}\n")
    print("| Work | Baseline | Measured | Ratio |\n|---|--:|--:|--:|")
    for name in names or MODULES:
        benchmark = pkgutil.resolve_name(f"benchmarks.{MODULES[name]}:{name}")
        gc.collect()
        gc.freeze()  # or each full collection would walk the peers' modules, which only this program imports
        for row in asyncio.run(benchmark()):
            print(f"| {row.work} | {row.baseline} | {row.ours} | {row.ratio:.3g} |", flush=True)


if __name__ == "__main__":
    main()
