"""What can be said of a fit's errors: standard errors, tests and intervals."""
