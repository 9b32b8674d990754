"""`python -m checkpoint_vault.cli`."""

import sys

from .main import main

if __name__ == "__main__":
    sys.exit(main())
