"""The former home of these names, until their importers follow them."""

from turnlab.training.validation import best_update as best_update
