"""Turns a conversation into token ids under a model's chat template, and a reply back into an action."""
