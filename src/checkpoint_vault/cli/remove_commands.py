"""The commands that remove documents and records."""

from typing import Any

import click

from .. import maintenance
from ..maintenance.kinds import EXPIRING, PRUNABLE
from . import options
from .console import Console
from .options import USUAL, count, duration, examples


@click.command(
    epilog=examples(
        f"erase checkpoints sessions --scope acme {USUAL}", f"erase --app app:stores --scope-prefix acme/ {USUAL}"
    )
)
@options.folders
@options.unused_recursive
@options.stores
@click.option("--vault-only", is_flag=True, help="Destroy the keys and secrets, and leave every store as it is.")
@options.yes
@options.common
def erase(console: Console, /, vault: str, **given: Any) -> object:
    """Remove a scope's documents, and destroy its keys and secrets.

    Use it when a tenant or a user must be forgotten. If the scope has a store that was not given, the report names it
    and the exit code is 1: run the command again with that store.
    """
    return maintenance.erase(vault, progress=console.progress, **given)


@click.command(
    epilog=examples(
        f"prune checkpoints --recursive --keep 3 --yes {USUAL}",
        f"prune --app app:stores --older-than 30d --kind history --kind session --kind todos {USUAL}",
    )
)
@options.folder
@click.option("--keep", type=count, metavar="N", help="Keep only the last N checkpoints of each run.")
@click.option("--older-than", type=duration, help="Remove what has been unused for this long, such as 30d.")
@click.option("--include-paused", is_flag=True, help="With --older-than, also remove runs that wait for a reply.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    default=["checkpoint"],
    metavar="KIND",
    help=f"One of: {', '.join(PRUNABLE)}. Can be repeated. The default is checkpoint.",
)
@options.recursive
@options.stores
@options.yes
@options.common
def prune(console: Console, /, vault: str, **given: Any) -> object:
    """Remove old checkpoints or idle conversations from their stores.

    Use it to limit how long documents are kept. A run is a chain of checkpoints linked by previous_checkpoint_id. A
    conversation is all the documents with the same scope and session id, and is removed only if none of them is newer
    than --older-than. A document that cannot be read or dated is kept and reported.
    """
    return maintenance.prune(vault, progress=console.progress, **given)


@click.command(epilog=examples(f"gc checkpoints sessions {USUAL}", f"gc --app app:stores --old-keys --yes {USUAL}"))
@options.folder
@options.recursive
@options.stores
@click.option("--grace", default="30d", show_default=True, type=duration, help="How long a marked record stays.")
@options.store
@click.option("--old-keys", is_flag=True, help="Also take the keys from before a rotation that no document uses.")
@options.yes
@options.common
def gc(console: Console, /, vault: str, **given: Any) -> object:
    """Remove the secrets that the stores no longer refer to.

    Use it daily, so that the secrets of deleted documents do not stay in the vault. A record is marked first, and
    removed by a run that comes --grace later. Until then, a backup of a store still loads. --store says that another
    identity's records, such as those from before a folder was moved, belong to these stores.
    """
    return maintenance.gc(vault, progress=console.progress, **given)


@click.command(epilog=examples(f"expire --older-than 35d {USUAL}", f"expire --older-than 8d --store sessions {USUAL}"))
@click.option("--older-than", required=True, type=duration, help="Longer than the store keeps a document, such as 35d.")
@options.store
@options.scopes
@click.option(
    "--kind", "kinds", multiple=True, metavar="KIND", help=f"Only one of: {', '.join(EXPIRING)}. Can be repeated."
)
@options.yes
@options.common
def expire(console: Console, /, vault: str, kinds: tuple[str, ...], **given: Any) -> object:
    """Remove old records by their age alone.

    Use it in place of `gc` for a store that drops its own documents and cannot be listed: Foundry's, or the one that
    --store names. A record is marked at --older-than, and removed when its mark is as old again.
    """
    return maintenance.expire(vault, kinds=kinds or None, progress=console.progress, **given)
