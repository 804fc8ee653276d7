"""Reads a study's YAML file, with a module for each of its larger entries."""
