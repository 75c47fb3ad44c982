"""A trained model: how it predicts, and how it is stored."""
