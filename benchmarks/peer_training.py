"""The same job, hand-written on Prefect, scikit-learn and MLflow: DATA TARGET [FEATURES].

It avoids the known traps: tasks do not hash their inputs, categories stay sparse, metrics are
logged in batches, and the model's requirements are given rather than inferred. It draws no report.
"""

import json
import sys
import time

import mlflow
import numpy as np
import pandas as pd
from mlflow.entities import Metric
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import quote
from scipy.optimize import minimize
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

step = task(cache_policy=NO_CACHE)


def from_model(model):
    return model.coef_, float(np.ravel(model.intercept_)[0]), [], model


def analytic(X, y):
    return from_model(Ridge(alpha=1e-8, tol=1e-8).fit(X, y))


def sgd(X, y):
    return from_model(SGDRegressor(average=True, random_state=0).fit(X, y))


def descend(X, y, batch, rate, epochs):
    weights, bias, losses = np.zeros(X.shape[1]), y.mean(), []
    for _ in range(epochs):
        loss = 0.0
        for start in range(0, len(y), batch):
            rows = X if batch >= len(y) else X[start : start + batch]
            residuals = rows @ weights + bias - y[start : start + batch]
            weights -= rate * (rows.T @ residuals) / len(residuals)
            bias -= rate * residuals.mean()
            loss += residuals @ residuals / 2 / len(y)
        losses.append(loss)
        if len(losses) > 1 and losses[-2] - loss < 1e-3 * loss:
            break
    return weights, bias, losses, None


def gd(X, y):
    return descend(X, y, len(y), 0.5, 100)


def minibatch(X, y):
    return descend(X, y, 256, 0.05, 10)


def mle(X, y):
    def objective(point):
        residuals, variance = X @ point[:-2] + point[-2] - y, np.exp(2 * point[-1])
        mse = residuals @ residuals / len(y)
        slopes = np.append(X.T @ residuals, residuals.sum()) / len(y) / variance
        return point[-1] + mse / variance / 2, np.append(slopes, 1 - mse / variance)

    start = np.append(np.zeros(X.shape[1]), [y.mean(), np.log(y.std())])
    point = minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-5).x
    return point[:-2], point[-2], [], None


@step
def ingest(path, target, features):
    columns = [*features, target] if features else None
    if path.startswith("postgresql://"):
        url = path.replace("postgresql://", "postgresql+psycopg2://")
        table = pd.read_sql("sales", url, columns=columns)
    elif path.endswith(".parquet"):
        table = pd.read_parquet(path, columns=columns)
    else:
        table = pd.read_csv(path, usecols=columns)
    return train_test_split(table.dropna(subset=target), test_size=0.2, random_state=0)


@step
def encode(train, test, target):
    numeric = train.drop(columns=target).select_dtypes("number").columns
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numeric),
        (OneHotEncoder(handle_unknown="ignore"), train.columns.difference([*numeric, target])),
    )
    return encoder, encoder.fit_transform(train.drop(columns=target)), encoder.transform(test)


@step
def fit(solver, X, y):
    return solver(X, y)


@step
def evaluate(fitted, X, y):
    predicted = X @ fitted[0] + fitted[1]
    measures = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
    return {name: float(measure(y, predicted)) for name, measure in measures.items()}


@step
def track(fits, scores, encoder):
    mlflow.set_tracking_uri("sqlite:///peer.db")
    mlflow.set_experiment("peer")
    with mlflow.start_run():
        for name, fitted in fits.items():
            with mlflow.start_run(run_name=name, nested=True) as run:
                now = int(time.time() * 1000)
                curve = [Metric("loss", loss, now, at) for at, loss in enumerate(fitted[2])]
                final = [Metric(key, value, now, 0) for key, value in scores[name].items()]
                mlflow.MlflowClient().log_batch(run.info.run_id, curve + final)
        logged = mlflow.sklearn.log_model(
            make_pipeline(encoder, fits["analytic"][3]),
            name="model",
            registered_model_name="peer",
            pip_requirements=["scikit-learn"],
            serialization_format="cloudpickle",
        )
    mlflow.MlflowClient().set_registered_model_alias(
        "peer", "champion", logged.registered_model_version
    )


@flow
def train(path, target, features):
    train_rows, test_rows = ingest(path, target, features)
    encoder, X, X_test = encode(quote(train_rows), quote(test_rows), target)
    y, y_test = train_rows[target].to_numpy(), test_rows[target].to_numpy()
    futures = {
        solver.__name__: fit.submit(solver, quote(X), y)
        for solver in (analytic, gd, sgd, minibatch, mle)
    }
    fits = {name: future.result() for name, future in futures.items()}
    scores = {name: evaluate(quote(fitted), quote(X_test), y_test) for name, fitted in fits.items()}
    track(quote(fits), scores, quote(encoder))
    return scores


if __name__ == "__main__":
    print(
        json.dumps(train(sys.argv[1], sys.argv[2], sys.argv[3].split(",") if sys.argv[3:] else []))
    )
