"""Reads the files that users write: text, tables, YAML and demonstrations."""
