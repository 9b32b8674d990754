"""The commands that list, show, search and check what is stored, and `replace`."""
