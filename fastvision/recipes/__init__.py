"""Recipes: classifiers that are trained from a configuration, then exported or asked for predictions.

This package is the commands' own, and uses only what the rest of fastvision offers to any program. See docs/recipes.md.
"""
