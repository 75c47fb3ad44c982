"""Each term can have a penalty of its own, and every solver minimises the same objective."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from linreg.base.settings import Tuning
from linreg.solvers.problem import Problem
from linreg.summaries.learning import learn_design
from linreg.summaries.stream import HeldRows
from support import SOLVERS, houses, ingested, save


@pytest.mark.parametrize("shops", [5, 90])
@pytest.mark.parametrize("solver", SOLVERS)
def test_strengths_by_term_match_a_direct_solve(shops, solver):
    table = houses(1500).drop(columns="date").assign(shop=[f"s{at % shops}" for at in range(1500)])
    data, strengths = ingested(save(table)), {"area": 300.0, "rooms": 0, "city": 0, "shop": 40.0}
    terms = [
        tuple(replace(term, ridge=strengths[term.name]) for term in part)
        for part in (data.schema.numbers, data.schema.categories)
    ]
    schema = replace(data.schema, numbers=terms[0], categories=terms[1])
    design = learn_design(schema, moments := data.train.moments())
    rows = design.align(schema.read_typed(data.train.sample.table).rows)
    problem = Problem(design, moments, HeldRows(rows), lambda: rows)
    solution = import_module(f"linreg.solvers.{solver}").solve(problem, Tuning())

    seen = data.train.sample.table.to_pandas()
    X = pd.get_dummies(seen[list(strengths)], prefix_sep="=").astype(float)
    X["area"] /= X.area.std(ddof=0)
    penalty = np.diag(np.sqrt([strengths[name.split("=")[0]] for name in X]))
    best = np.linalg.lstsq(np.vstack([X, penalty]), np.append(seen.price, np.zeros(len(penalty))))[
        0
    ]
    fitted = design.apply(rows, problem.quadratic.coefficients(solution.point))
    assert solution.status == "converged"
    assert np.std(fitted - X @ best) < (1e-4 if solver == "analytic" else 1e-2 * seen.price.std())
