"""Reads a study's runs from the store, and works out its data frames and its answer. Nothing here draws or formats."""
