"""Recall, false alarms and speed of the detector and of masks: `python -m benchmarks.detection [masks] [FOLDER...]`.

False alarms are counted in the standard library and the installed packages, or in the folders that are given.
`masks` measures only the masks.
"""

import itertools
import random
import re
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from checkpoint_vault import Vault, masking
from checkpoint_vault.detect import Detector, Guesses, Hint, KnownValues, named_texts
from tests.detect import held_out
from tests.detect.field_cases import filled
from tests.detect.formats import ALONE, IDS, NAMED, fill, samples

from .harness import Row, make_checkpoint, medians, save_new, texts, timed_row, tokens, workspace, wrapped
from .log_lines import called, written

HOSTILE = [
    "a",
    "=",
    "Bearer ",
    "key=",
    "password=",
    "sk-",
    "eyJ-",
    "://a:",
    "-----BEGIN ",
    "%41",
    "\\",
    '["a",',
    "aB3 ",
]
_PROSE = {".md", ".rst", ".txt", "METADATA"}


def recall() -> None:
    detector, tried, found = Detector(), Counter(), Counter()
    for name, text in samples(random.Random(2030), rounds=20):
        tried[name] += 1
        found[name] += bool(detector.matches(text))
    for title, names in {"alone": ALONE, "beside a name": NAMED, "in all": tried}.items():
        hits, count = sum(found[name] for name in names), sum(tried[name] for name in names)
        print(f"Recall {title}: {hits / count:.1%} of {count:,} samples in {len(names)} formats")
    print("Under 95%:", ", ".join(f"{name} {found[name]}%" for name in tried if found[name] < 0.95 * tried[name]))


def typed_recall() -> None:
    """An input counts as protected if every text in it that holds the credential moves."""

    def is_protected(value: object, credential: str, detect: Any) -> bool:
        named = dict(sorted(named_texts(value), key=lambda pair: pair[1]))
        return {text for text in named if credential in text} <= Detector(detect=detect).select(named).keys()

    for title, kinds in {"listed kinds": held_out.LISTED, "other kinds": held_out.UNLISTED}.items():
        chance = random.Random(2030)
        inputs = [filled(case, chance) for cases in kinds.values() for case in cases for _ in range(20)]
        shares = (sum(is_protected(*each, detect) for each in inputs) / len(inputs) for detect in (True, "precise"))
        print("Typed, {}: {:.1%} move, {:.1%} with precise, of {:,}".format(title, *shares, len(inputs)))


def paragraphs(folders: list[Path]) -> Iterator[tuple[str, Path, str]]:
    """Yield each distinct paragraph once: the text between blank lines, if it has 40 characters."""
    seen = set()
    for path in sorted(path for folder in folders for path in folder.rglob("*") if path.is_file()):
        kind = "code" if path.suffix == ".py" else "prose" if (path.suffix or path.name) in _PROSE else None
        for paragraph in re.split(r"\n\s*\n", path.read_text("utf-8", "replace")) if kind else ():
            if len(paragraph) >= 40 and hash(paragraph) not in seen:
                seen.add(hash(paragraph))
                yield kind, path, paragraph


def false_alarms(folders: list[Path]) -> None:
    detector, tried, found, moved = Detector(), Counter(), Counter(), Counter()
    for kind, path, paragraph in paragraphs(folders):
        kind = "the AWS CLI's examples" if {"awscli", "examples"} <= set(path.parts) else kind
        guess = detector.select({paragraph: Hint.NONE}).get(paragraph)
        tried[kind] += 1
        moved[kind] += guess is not None
        found[kind] += guess is not None and not guess.is_suspicion
    for kind, count in tried.items():
        print(
            f"{kind}: of {count:,} paragraphs, {found[kind] / count:.2%} have a finding, {moved[kind] / count:.2%} move"
        )
    chance = random.Random(2030)
    ids = [fill(template, chance) for template in IDS for _ in range(1000)]
    print(f"Moved ids: {len(detector.select(dict.fromkeys(ids, Hint.NONE)))} of {len(ids):,} in {len(IDS)} formats")


def _cpu(work: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return sorted(once() for _ in range(rounds))[rounds // 2]


def masks(folders: list[Path]) -> None:
    """An input counts as hidden if no six characters in a row of its credential are left, beyond the template's own."""
    with Vault(":memory:") as vault:
        mask_event, chance = masking.processor(vault), random.Random(2030)
        for title, kinds in {"listed kinds": held_out.LISTED, "other kinds": held_out.UNLISTED}.items():
            inputs = [(case, *filled(case, chance)) for cases in kinds.values() for case in cases for _ in range(20)]
            in_field = in_line = 0
            for case, value, credential in inputs:
                parts = {credential[at : at + 6] for at in range(max(1, len(credential) - 5))}
                parts = {part for part in parts if part not in str(case)}
                field, line = str(mask_event({"field": value}, {})), vault.mask(str(value))
                in_field += not any(part in field for part in parts)
                in_line += not any(part in line for part in parts)
            shares = in_field / len(inputs), in_line / len(inputs)
            print("Masked, {}: {:.1%} in a field, {:.1%} in a line, of {:,}".format(title, *shares, len(inputs)))
        for source, lines in {**written(), "log calls": called(folders)}.items():
            changed = sum(vault.mask(line) != line for line in lines)
            print(f"Ordinary lines of {source}: {changed} of {len(lines):,} change, {changed / len(lines):.2%}")
        small, large = (
            _cpu(partial(vault.mask, "".join(f"password=hunter{n:06}!\n" for n in range(size // 23))), 1)
            for size in (200_000, 2_000_000)
        )
        print(f"Masking 2 MB of distinct passwords: {large:.1f} s, {large / small:.1f} times 200 KB")


def _known(count: int) -> KnownValues:
    known = KnownValues()
    known.add_secrets(tokens(count))
    return known


def speed() -> None:
    """CPU time of `select` on the standard checkpoint's 200 texts."""
    standard, serial, cache = texts(200), itertools.count(), Guesses()

    def select(known: KnownValues, *, new_texts: bool = False, new_value: bool = False) -> None:
        prefix = f"{next(serial)} " if new_texts else ""
        if new_value:
            known.add_secrets([f"sk-proj-{random.getrandbits(128):032x}"])
        Detector([known], cache=cache).select({prefix + text: Hint.NONE for text in standard})

    for count in (5, 10_000):
        known = _known(count)
        for title, options in {"repeated": {}, "one new value": {"new_value": 1}, "all new": {"new_texts": 1}}.items():
            print(f"{count:,} known values, {title}: {_cpu(lambda: select(known, **options), 21) * 1000:.2f} ms")  # noqa: B023
    for count in (10_000, 100_000):
        own = tokens(count)
        copies = {f"Bearer {token}": Hint.NONE for token in own}
        print(f"{count:,} secrets and their copies: {_cpu(partial(Detector().select, copies, own), 1):.2f} s")
    for unit in HOSTILE:
        small, large = (
            _cpu(lambda: Detector([known]).select({unit * (size // len(unit)) + str(next(serial)): Hint.NONE}), 1)  # noqa: B023
            for size in (10**6, 10**7)
        )
        print(f"10 MB of {unit!r}: {large:.2f} s, {large / small:.1f} times 1 MB")


async def known_values() -> list[Row]:
    """The standard save by a vault that knows 10,000 values, against one that knows 5."""
    rows = []
    for title, new in {"": 0, ", and one more at each save": 1}.items():
        with workspace() as (root, few), workspace() as (_, many):
            for token in tokens(10_000):
                many.mark_secret(token)
            checkpoint = make_checkpoint()

            async def save(storage, vault, new=0, checkpoint=checkpoint) -> None:
                if new:
                    vault.mark_secret(f"sk-proj-{random.getrandbits(128):032x}")
                await save_new(storage, checkpoint)

            sides = (
                partial(save, wrapped(root / "few", few), few),
                partial(save, wrapped(root / "many", many), many, new),
            )
            rows.append(timed_row(f"Save with 10,000 known values{title}, against 5", *await medians(101, *sides)))
    return rows


if __name__ == "__main__":
    usual = [Path(sysconfig.get_path("purelib")), Path(sysconfig.get_path("stdlib"))]
    folders = [Path(folder) for folder in sys.argv[1:] if folder != "masks"] or usual
    masks(folders)
    if "masks" not in sys.argv[1:]:
        typed_recall()
        recall()
        false_alarms(folders)
        speed()
