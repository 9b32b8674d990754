"""`list`, `find` and `erase` over 100,000 records, each against `rotate` over the same vault."""

import contextlib
import multiprocessing
import os
import re
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from checkpoint_vault.cli.main import main

from .harness import Row, timed_row, tokens, workspace
from .rotation import RECORDS, fill

ROUNDS = 3
# Each with its arguments, and the exit code that shows that it did its work.
COMMANDS = {
    "rotate": (["rotate"], 0),
    "list": (["list"], 0),
    "list as JSON": (["list", "--json"], 0),
    "find a value that no record holds": (["find", "--value", "env:ABSENT"], 0),
    "find a value that every record holds": (["find", "--value", "env:PRESENT"], 1),
    "erase": (["erase", "--scope", "tenant", "--yes"], 0),
}


async def operations() -> list[Row]:
    with workspace() as (root, vault):
        await fill(vault, RECORDS, scope="tenant")
        vault.close()
        samples: dict[str, list[tuple[float, float]]] = {name: [] for name in COMMANDS}
        for _ in range(ROUNDS):
            for name in COMMANDS:
                shutil.copy(root / "vault.db", root / "copy.db")
                os.sync()
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    samples[name].append(pool.submit(_run, name, root).result())
    seconds = {name: statistics.median(each[0] for each in runs) for name, runs in samples.items()}
    rows = []
    for name in list(COMMANDS)[1:]:
        grown = max(each[1] for each in samples[name])
        rows += [
            timed_row(f"{name}, 100,000 records, against `rotate`", seconds["rotate"], seconds[name]),
            Row(f"{name}: memory above an idle process, against 100 MB", "100 MB", f"{grown:.1f} MB", grown / 100),
        ]
    return rows


def _run(name: str, root: Path) -> tuple[float, float]:
    """Run the whole command in this new process, output included. Return its seconds and megabytes."""

    def resident(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    arguments, expected = COMMANDS[name]
    os.environ.update(PRESENT=tokens(1)[0], ABSENT=tokens(6)[5])
    idle, start = resident("VmRSS"), time.perf_counter()
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        code = main([*arguments, "--vault", str(root / "copy.db"), "--key", f"file:{root}/root.key"])
    if code != expected:
        raise RuntimeError(f"{name} exited with {code}")
    return time.perf_counter() - start, (resident("VmHWM") - idle) / 1024
