"""The wrappers for the framework's stores, and `Protector`, which saves, loads and deletes for them."""

from .check import weak_stores
from .checkpoints.document import CHECKPOINT_ROUTING, CheckpointDocument
from .checkpoints.listing import looks_like_checkpoint
from .checkpoints.store import CheckpointFolder, CheckpointStore
from .checkpoints.wrapper import VaultedCheckpointStorage
from .errors import storage_errors
from .files.store import FileFolder, FilePath
from .files.wrapper import VaultedFileStore
from .folder.folder import ID_FILE, Folder, folder_identity, torn_file_of
from .folder.formats import kind_of, open_regular, parse_document, read_file
from .folder.private import make_file_private, make_folder_private
from .folder.store import FolderStore
from .history.folder import HistoryFolder
from .history.formats import HistoryFormat
from .history.messages import stored_message
from .history.redis import RedisHistory
from .history.store import Conversation, History
from .history.wrapper import VaultedHistoryProvider
from .marker_line import is_marker_line, parse_marker_line
from .own_json import VaultedJsonStore
from .protector import FORMS, Protector, form_of
from .recognise import kind_of_store
from .sealer import Frozen, freeze
from .sessions.store import SessionFolder
from .sessions.wrapper import VaultedSessionStore
from .store import IN_SESSION, Store
from .todos.store import TodoFolder
from .todos.wrapper import VaultedTodoStore
from .wrapper import ShowsOptions, Wrapper, protector_of
