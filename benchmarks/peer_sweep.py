"""A sweep through GridSearchCV with MLflow's autologging: DATA TARGET RATES PENALTIES STYLE.

The table is encoded once, all cores are used, and each fit stops by its own rule. The style `stock`
keeps the default five folds and logged refit. `lean` does what linreg does: one split, no model.
"""

import json
import sys

import mlflow
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import SGDRegressor
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def main(path, target, rates, penalties, style):
    is_stock = style == "stock"
    table = pd.read_parquet(path)
    y, table = table[target].to_numpy(), table.drop(columns=target)
    numeric = table.select_dtypes("number").columns
    X = make_column_transformer(
        (StandardScaler(), numeric), (OneHotEncoder(), table.columns.difference(numeric))
    ).fit_transform(table)
    mlflow.set_tracking_uri("sqlite:///peer.db")
    mlflow.set_experiment("peer")
    mlflow.sklearn.autolog(max_tuning_runs=None, log_models=is_stock)
    search = GridSearchCV(
        SGDRegressor(learning_rate="constant", random_state=0),
        {"eta0": json.loads(f"[{rates}]"), "alpha": json.loads(f"[{penalties}]")},
        scoring="neg_root_mean_squared_error",
        cv=None if is_stock else ShuffleSplit(1, test_size=0.2, random_state=0),
        refit=is_stock,
        n_jobs=-1,
    )
    with mlflow.start_run():
        search.fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    print(json.dumps({"runs": len(scores), "rmse": -float(np.nanmax(scores))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
