"""Parses a PostgreSQL URL. Unlike libpq's errors, none here quotes the URL, because it may hold a password."""

import itertools
import math
import os
import re
from urllib.parse import unquote

from .._deadline import check_timeout
from .._extras import needs_extra
from .._text import printable
from ..errors import SetupError, raise_detached

SCHEME = r"(?i:postgres(?:ql)?(?:\+\w+)?)://"
"""Matches the URL's scheme. It may name a driver, as SQLAlchemy's `postgresql+asyncpg://` does."""
_INVALID = (
    "The PostgreSQL URL is not valid. It is not shown, as it may hold a password. Write postgresql://USER:PASSWORD@HOST"
    ":PORT/DATABASE?NAME=VALUE, with libpq's parameters, timeout or schema, and percent-encode @ / ? & % and spaces."
)


class PostgresUrl:
    """A parsed PostgreSQL URL, whose `str()` leaves out the password.

    `parameters` are the connection parameters for libpq. `search_path` is the search path that `options` or `PGOPTIONS`
    asks for, or `None` if there is none or a `schema` is given.
    """

    def __init__(self, url: str, timeout: float | None, schema: str | None) -> None:
        given, ours = _parse(url)
        self.timeout = check_timeout(ours.get("timeout", 10) if timeout is None else timeout)
        self.schema = ours.get("schema") if schema is None else schema
        if self.schema is not None and not (re.fullmatch(r"[\w$-]+", self.schema) and len(self.schema.encode()) < 64):
            raise SetupError("A PostgreSQL schema is given as up to 63 letters, digits, _, $ and -, with no quotes.")
        asked = re.findall(r"search_path=((?:\\.|\S)+)", given.get("options", os.environ.get("PGOPTIONS", "")))
        self.search_path = re.sub(r"\\(.)", r"\1", asked[-1]) if asked and self.schema is None else None
        self.schema_in_use: str | None = None
        # Of several hosts, pick the primary.
        if given.get("target_session_attrs") != "read-write":
            given["target_session_attrs"] = "primary"
        defaults = {
            "connect_timeout": str(math.ceil(self.timeout / (given.get("host", "").count(",") + 1))),
            # Keep-alives stop a firewall from silently dropping an idle connection, which could fail the next save.
            # They also end the wait for a host that has vanished, and so free the connection's place in the pool.
            "keepalives_idle": "10",
            "keepalives_interval": "5",
            "tcp_user_timeout": str(math.ceil(max(self.timeout, 20) * 1000)),
            "fallback_application_name": "checkpoint-vault",
        }
        self.parameters = defaults | given | {"client_encoding": "UTF8"}

    def __str__(self) -> str:
        user, hosts, ports, database = (self.parameters.get(name, "") for name in ("user", "host", "port", "dbname"))
        servers = ",".join(
            (f"[{host}]" if ":" in host else host) + (port and f":{port}")
            for host, port in zip(hosts.split(","), itertools.cycle(ports.split(",")))
        )
        schema = self.schema or self.schema_in_use or self.search_path
        query = f"?schema={schema}" if schema else ""
        return printable(f"postgresql://{user and user + '@'}{servers}/{database}{query}")


def _parse(url: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the URL's libpq parameters, and separately this package's own (`timeout` and `schema`)."""
    with needs_extra("postgres", "A PostgreSQL vault"):
        import psycopg

    found = re.fullmatch(SCHEME + r"((?:[^@/]*@)?[^@?]*)(?:\?([^@]*))?", url)
    # With a bare "@" or "/" in a password, libpq would take the rest of it for the host or database, and print that.
    if not found or not url.isprintable() or re.search(r"\?\w+=", found[1]):
        raise SetupError(_INVALID)
    options = [option for option in (found[2] or "").split("&") if option]
    ours = [option for option in options if option.startswith(("timeout=", "schema="))]
    query = "&".join(option for option in options if option not in ours)
    try:
        parsed = psycopg.conninfo.conninfo_to_dict(f"postgresql://{found[1]}?{query}")
    except (psycopg.Error, UnicodeError):
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        for name in re.findall(r"(?:^|&)([A-Za-z_]{1,40})=", query):
            if name not in known:
                remedy = "Write sslmode=require in its place." if name == "ssl" else "Leave it out."
                raise_detached(SetupError(f"The PostgreSQL URL has `{name}`, which libpq does not accept. {remedy}"))
        raise_detached(SetupError(_INVALID))
    parameters = {name: str(value) for name, value in parsed.items()}
    if not re.fullmatch(r"[0-9,]*", parameters.get("port", "")):
        raise SetupError(_INVALID)
    return parameters, dict(unquote(option).split("=", 1) for option in ours)
