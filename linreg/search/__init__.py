"""The search for a model's shape: its curves, interactions, shrinkage and target scale."""
