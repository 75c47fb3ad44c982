"""What every layer shares: errors, limits, settings, threads, kernels and stored forms."""
