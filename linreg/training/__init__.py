"""Held-out errors, data checks, the promotion gate and backtests."""
