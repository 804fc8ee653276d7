"""Loads a transformers model, and runs its forward passes."""
