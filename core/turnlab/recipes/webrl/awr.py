"""The former home of these names, until their importers follow them."""

from turnlab.recipes.webrl.baselines import AWR as AWR
