"""Training, exporting and querying a classifier from a configuration. See docs/recipes.md."""
