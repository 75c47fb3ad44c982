"""From typed columns to the numbers and level codes that a model sees."""
