"""Turns a document into its payload and marker, and back. This package does no I/O."""

from .codec import Codec
from .document import Body, Document, Owner
from .explain import explain
from .format1.marker import Format1Marker
from .format1.restore import decrypt_format1, restore_format1
from .marker import (
    MARKER_FORMAT,
    MARKER_KEY,
    AnyMarker,
    Marker,
    has_marker,
    is_ref_of,
    is_stored_form,
    marker_of,
    new_ref,
    read_marker,
    scope_tag,
    tag_in_damaged,
    without_marker,
)
from .payload import Draft, cipher_for, decrypt, entries_in, seal, unpickle
from .pickling import Pickled, Tree, dump
from .reach import ATOMS, SEQUENCES, Recipe, attributes_of, parts_of, plain_scalar, reached, recipe_of
from .references import CARRIERS, REFERENCE, emptied, fill, is_reference, reference, refs_in
from .refusal import TOO_DEEP, Refusal, chain_of, is_caused_by, too_deep
from .secrets import MAX_SECRET_SIZE, WrappedSecret, is_secret, is_secret_type, reveal, secret_entry, value_of
from .session_objects import data_of, mapped, tree_of
from .unpickling import restoring
