"""`Document`: the common form in which every kind of stored item is sealed and opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from .._text import printable, shortened

if TYPE_CHECKING:
    from .marker import Marker

Body = dict[str, Any]


class Owner(NamedTuple):
    """Names one document. Its payload opens for no other owner. Only a checkpoint has a `workflow`."""

    kind: str
    scope: str
    workflow: str
    id: str

    def __str__(self) -> str:
        workflow = f" of workflow {shortened(self.workflow)}" if self.workflow else ""
        scope = f" in scope {shortened(self.scope)}" if self.scope else ""
        return printable(f"{self.kind} {shortened(self.id)}{workflow}{scope}")


@dataclass
class Document:
    """One checkpoint, session, message or file, either as the application sees it or as it is stored.

    `body` is the data to protect, by field. `routing` has the routing fields, which stay readable and hold no secret.
    `source` is for the store's own use.
    """

    routing: Body = field(repr=False)
    body: Body = field(repr=False)
    source: Any = field(default=None, repr=False)
    workflow: str = ""
    is_private: bool = False
    """Whether nothing else refers to the objects that the store read, so that a load may change them in place."""
    unstored_secrets: Sequence[object] = field(default=(), repr=False)
    """Wrapped secrets that the framework leaves out of `body`. Their copies are protected all the same."""
    marker: "Marker | None" = None
    """The marker of a document that has just been sealed, so that nothing has to parse it again."""

    holder: ClassVar[str] = "marker"
    """The field of `body` that holds the marker."""

    is_read_by_others: ClassVar[bool] = False
    """Whether other programs may read the stored form. If so, readable mode never moves a text just for its size."""

    def with_body(self, body: Body) -> Self:
        """Return a document like this one, with another body. A history calls this for each of its messages."""
        return type(self)(self.routing, body, self.source, self.workflow, self.is_private)

    def check(self) -> None:
        """Raise `Refusal` if the document could not be loaded again, however it is protected."""

    def is_blank(self) -> bool:
        """Return True if writing this document leaves the store with nothing under its id."""
        return False

    def authenticated(self) -> Body:
        """Return the routing fields that are authenticated together with the payload, in their order."""
        return {}

    def stand_in(self, reference: str) -> Body:
        """Return the body to store beside the marker when the whole body is encrypted.

        It holds `reference`, so that it cannot be mistaken for an empty document.
        """
        return {name: {} if name == self.holder else reference for name in self.body}

    def has_stand_in(self, stored: Body, reference: str) -> bool:
        """Return True if `stored`, without its marker, is still this document's `stand_in`.

        If it is not, a worker without the wrapper has written to it, and a load would drop what that worker wrote.
        """
        return stored == self.stand_in(reference)

    def fits(self, body: Body) -> bool:
        """Return True if the store could load this body with references. If not, the whole document is encrypted."""
        return True

    def from_format1(self, data: Any) -> Body:
        """Return the body for the parsed JSON of a format 1 payload."""
        return dict(data)
