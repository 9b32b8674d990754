"""Wrappers for the stores of the AG-UI and Foundry hosts. Each needs an optional extra to be installed."""
