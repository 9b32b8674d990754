"""Direct access to the folders of the framework's file stores: their files, permissions and identity."""
