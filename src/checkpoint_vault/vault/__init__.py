"""The vault: its header, data keys and encrypted records."""
