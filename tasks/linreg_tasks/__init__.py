"""Prefect tasks around the library, and the MLflow tracking and registry behind them."""
