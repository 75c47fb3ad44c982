"""Prefect tasks around the library, and the MLflow tracking and registry behind them."""

from linreg_tasks.environment import apply_defaults

apply_defaults()
