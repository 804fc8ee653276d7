"""Draws a language model's replies: with transformers, with a cache across turns, or with vLLM."""
