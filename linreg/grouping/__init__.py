"""A model for each level of the `by` column, fitted on top of the pooled one."""
