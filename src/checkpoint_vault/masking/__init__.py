"""Masks secrets in logs and traces, which would otherwise store them in cleartext.

Show the masked output only to operators. A tenant who sees that its own text was masked could learn that it has guessed
another tenant's secret.
"""

from typing import TYPE_CHECKING

from ..errors import SetupError
from .events import processor
from .log_filter import LogFilter

__all__ = ["LogExporter", "LogFilter", "SpanExporter", "processor"]

if TYPE_CHECKING:
    from .exporters import LogExporter, SpanExporter
else:

    def __getattr__(name: str) -> object:
        """Import the exporters at their first use, because their base classes are in the optional OpenTelemetry SDK."""
        if name not in ("LogExporter", "SpanExporter"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from . import exporters
        except ImportError as error:
            raise SetupError(f"masking.{name} needs OpenTelemetry's SDK. Install opentelemetry-sdk>=1.39.") from error
        return getattr(exporters, name)
