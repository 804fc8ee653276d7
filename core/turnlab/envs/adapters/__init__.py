"""Adapters for environments that are written to another library's standard. Each needs an extra of its own."""
