"""Coverage-guided fuzzing: `python -m tests.fuzz SECONDS [TARGET...]`, one target at a time.

An input that fails is written to tests/fuzz/findings, where it is a test from then on.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

FINDINGS = Path(__file__).resolve().parent / "findings"
LIMITS = ["-rss_limit_mb=1024", "-malloc_limit_mb=512", "-timeout=20", "-max_len=4096"]


def fuzz(seconds, name, folder):
    with atheris.instrument_imports(include=["checkpoint_vault", "pickletools"]):
        from tests.fuzz.targets import BY_NAME, TARGETS
    os.chdir(folder)
    os.environ.update(HOME=folder, ACCOUNT_KEY="A" * 43 + "=")
    for index, seed in enumerate(TARGETS[BY_NAME[name]]):
        Path(str(index)).write_bytes(seed)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={FINDINGS / name}-", "-print_final_stats=1"]
    atheris.Setup([name, folder, "-verbosity=0", *LIMITS, *options], BY_NAME[name])
    atheris.Fuzz()


def main(seconds, *names):
    from tests.fuzz.targets import BY_NAME

    if unknown := set(names) - set(BY_NAME):
        sys.exit(f"No such target: {', '.join(unknown)}. Choose from {', '.join(BY_NAME)}.")
    FINDINGS.mkdir(exist_ok=True)
    failed = []
    for name in names or BY_NAME:
        # libFuzzer ends its process, so each target gets one.
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "tests.fuzz", "--child", seconds, name, folder]
            child = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        lines = [line for line in child.stdout.splitlines() if child.returncode or line.startswith("stat::")]
        print(name, *(line for line in lines if not line.startswith("INFO")), sep="\n  ", flush=True)
        failed += [name] if child.returncode else []
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if sys.argv[1] == "--child":
    fuzz(*sys.argv[2:])
else:
    main(*sys.argv[1:])
