"""Reads what stores wrote, for every command. Files are never unpickled."""

from .documents import Stored
from .reach import App, Reach, StoreOptions, with_wrappers
from .source import Seen, Source
from .survey import Survey
from .walk import Folders
