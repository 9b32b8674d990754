"""Reads stored documents for every command. In a file, only an id or a time in a routing field is ever unpickled."""

from .documents import Stored
from .reach import App, Reach, StoreOptions, with_wrappers
from .source import Seen, Source
from .survey import Survey
from .walk import Folders
