"""The wrappers for the framework's stores, and `Protector`, which saves, loads and deletes for them."""

from .checkpoints.document import CHECKPOINT_ROUTING, CheckpointDocument, checkpoint_of
from .checkpoints.listing import looks_like_checkpoint
from .checkpoints.store import CheckpointStore, checkpoint_store
from .checkpoints.wrapper import VaultedCheckpointStorage
from .files.document import TextDocument, stored_text
from .files.store import FilePath
from .files.wrapper import VaultedFileStore
from .folder.files import SUFFIXES, kind_of, open_regular, parse_document, read_document, record_in
from .folder.folder import ID_FILE, folder_identity, location_in, make_file_private, make_folder_private
from .history.formats import encode_history, parse_history
from .history.store import stored_message
from .history.wrapper import VaultedHistoryProvider
from .json.wrapper import VaultedJsonStore
from .marker_line import is_marker_line
from .options import Options
from .ownership import is_owner, owning_identity, why_kept
from .protection import Protection
from .protector import Protector
from .scope_tags import ScopeTag, tag_in
from .sessions.document import SessionDocument, session_of
from .sessions.wrapper import VaultedSessionStore
from .store import Store, record_of, storage_errors, text_of
from .todos.document import TodosDocument, stored_items
from .todos.store import TodoList
from .todos.wrapper import VaultedTodoStore
from .wrapper import protector_of

__all__ = [
    "CHECKPOINT_ROUTING",
    "ID_FILE",
    "SUFFIXES",
    "CheckpointDocument",
    "CheckpointStore",
    "FilePath",
    "Options",
    "Protection",
    "Protector",
    "ScopeTag",
    "SessionDocument",
    "Store",
    "TextDocument",
    "TodoList",
    "TodosDocument",
    "VaultedCheckpointStorage",
    "VaultedFileStore",
    "VaultedHistoryProvider",
    "VaultedJsonStore",
    "VaultedSessionStore",
    "VaultedTodoStore",
    "checkpoint_of",
    "checkpoint_store",
    "encode_history",
    "folder_identity",
    "is_marker_line",
    "is_owner",
    "kind_of",
    "location_in",
    "looks_like_checkpoint",
    "make_file_private",
    "make_folder_private",
    "open_regular",
    "owning_identity",
    "parse_document",
    "parse_history",
    "protector_of",
    "read_document",
    "record_in",
    "record_of",
    "session_of",
    "storage_errors",
    "stored_items",
    "stored_message",
    "stored_text",
    "tag_in",
    "text_of",
    "why_kept",
]
