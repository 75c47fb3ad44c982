"""The solvers. Each minimises the mean of ½(ŷ − y)², plus any penalty, from a cold start."""
