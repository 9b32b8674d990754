"""Reads format 1, which releases up to 0.3 wrote. Nothing writes it. docs/format-1.md is its specification."""
