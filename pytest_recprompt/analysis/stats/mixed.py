"""The paper's mixed model, score ~ prompt + (1|user) + (1|model) + (1|metric), by exact REML.

General solvers take minutes and gigabytes at the paper's size. Here W holds the model and metric
indicators, the fixed effects and the score. Users' intercepts are eliminated in closed form:

    W' V^-1 W = S + sum over n of G_n / (n (1 + n g))

where g is the users' variance over the residual's, S is W's scatter within users, and G_n sums
the outer products of the totals of the users who have n rows. What is left is one small Cholesky
factorisation for each evaluation, whatever the number of rows. If no score is missing, the best
variances have a closed form, and nothing is searched for.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special
from threadpoolctl import ThreadpoolController

from pytest_recprompt.analysis.stats.paired import Floats
from pytest_recprompt.scores.results import OptionId

_LARGEST = 25  # of log(1 + a factor's variance ratio * its rows for each level)


class Effect(NamedTuple):
    coef: float
    se: float
    p: float
    """The two-sided p-value of Wald's test."""


def mixed_model(
    scores: Sequence[Mapping[OptionId, Floats]], reference: str
) -> dict[str, Effect] | None:
    """Return each prompt's effect against the reference, or None when the scores allow no fit.

    For each metric, `scores` has each option's scores for the same users, with NaN for no result.
    """
    options = [option for option in scores[0] if option[1] is not None]  # a ranker has no model
    if len(model_of := dict(options)) == len(options):
        # No prompt ran on two models, so another model's effect cannot be told from its prompts'.
        options = [option for option in options if option[1] == model_of.get(reference)]
    prompts = sorted({prompt for prompt, _ in options})
    if reference not in prompts or len(prompts) < 2:
        return None
    prompts.remove(reference)
    # The matrices are tiny: on a busy machine, BLAS's threads would only wait for each other.
    with _thread_pools().limit(limits=1):
        model = _Model(scores, options, prompts)
        if not model.can_be_fitted():
            return None
        coefs, errors = model.fit()
    return {
        prompt: Effect(float(coef), float(se), float(2 * special.ndtr(-abs(coef / se))))
        for prompt, coef, se in zip(prompts, coefs[1:], errors[1:], strict=True)
    }


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class _Model:
    def __init__(
        self,
        scores: Sequence[Mapping[OptionId, Floats]],
        options: list[OptionId],
        prompts: list[str],
    ) -> None:
        models = sorted({model for _, model in options if model})
        models = models if len(models) > 1 else []  # a factor with one level drops out
        levels = [size for size in (len(models), len(scores)) if size]
        self.factor_of = np.repeat(np.arange(len(levels)), levels)  # for each random column
        self.random = len(self.factor_of)

        # All users of one (prompt, model, metric) share their row of indicators.
        series = [(option, metric) for option in options for metric in range(len(scores))]
        design = np.array(
            [
                [model == level for level in models]
                + [metric == level for level in range(len(scores))]
                + [True]
                + [prompt == level for level in prompts]
                for (prompt, model), metric in series
            ],
            dtype=float,
        )
        values = np.array([scores[metric][option] for option, metric in series])
        values = values[:, ~np.isnan(values).all(axis=0)]
        present, y = ~np.isnan(values), np.nan_to_num(values)

        cross = design.T @ y.sum(axis=1, keepdims=True)
        indicators = design.T @ (present.sum(axis=1, keepdims=True) * design)
        products = np.block([[indicators, cross], [cross.T, np.array([[(y**2).sum()]])]])
        totals = np.column_stack([present.T @ design, y.sum(axis=0)])
        rows = present.sum(axis=0)
        self.sizes, self.users = np.unique(rows, return_counts=True)
        self.between = np.array([totals[rows == n].T @ totals[rows == n] for n in self.sizes])
        self.within = products - np.tensordot(1 / self.sizes, self.between, 1)
        self.freedom = rows.sum() - len(prompts) - 1
        self.levels = np.array([len(rows), *levels])
        self.rows_per_level = rows.sum() / self.levels
        self.is_balanced = present.all() and len(options) == (len(prompts) + 1) * (len(models) or 1)
        # Each factor's sum of squares, which means something only if the design is balanced.
        by_factor = totals[:, -1], *np.split(cross[: self.random, 0], np.cumsum(levels)[:-1])
        self.squares = (
            np.array([part.var() * len(part) for part in by_factor]) / self.rows_per_level
        )
        design, cross = self.within[:-1, :-1], self.within[:-1, -1]
        self.residual = self.within[-1, -1] - cross @ np.linalg.pinv(design, rcond=1e-10) @ cross

    def can_be_fitted(self) -> bool:
        """It takes two users, and scores that the effects do not explain in full."""
        return bool(self.users.sum() > 1 and self.residual > 1e-9 * self.freedom)

    def fit(self) -> tuple[Floats, Floats]:
        best = self._balanced_optimum() if self.is_balanced else self._searched_optimum()
        _, _, inverse, solution, residual, _ = self._solve(np.expm1(best) / self.rows_per_level)
        variances = np.diag(inverse)[self.random :] * residual / self.freedom
        return -solution[self.random : -1], np.sqrt(variances)

    def _balanced_optimum(self) -> Floats:
        """Return the log of each factor's mean square over the residual's, as in an ANOVA.

        No variance is negative, so a factor with less than the residual's is pooled with it.
        """
        means = self.squares / np.maximum(self.levels - 1, 1)
        squares, freedom = self.residual, self.freedom - (self.levels - 1).sum()
        for factor in np.argsort(means):
            if means[factor] < squares / freedom:
                squares, freedom = squares + self.squares[factor], freedom + self.levels[factor] - 1
        return np.asarray(np.log(np.maximum(means * freedom / squares, 1)).clip(max=_LARGEST))

    def _searched_optimum(self) -> Floats:
        from scipy import optimize  # slow to import

        # The criterion is very flat in the metrics' variance, hence this scale and tolerance.
        return optimize.minimize(
            self._criterion,
            np.ones(len(self.levels)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, _LARGEST)] * len(self.levels),
            options={"ftol": 1e-15, "gtol": 1e-9},
        ).x

    def _solve(self, ratios: Floats) -> tuple[Floats, Floats, Floats, Floats, float, float]:
        """Penalised least squares at these variance ratios: users', then the other factors'."""
        weights = 1 / (self.sizes * (1 + self.sizes * ratios[0]))
        products = self.within + np.tensordot(weights, self.between, 1)
        scale = np.ones(len(products))
        scale[: self.random] = np.sqrt(ratios[1:][self.factor_of])
        system = products * np.outer(scale, scale) + np.diag(np.arange(len(scale)) < self.random)
        lower = np.linalg.cholesky(system[:-1, :-1])
        half = np.linalg.inv(lower)
        inverse = half.T @ half
        solution = np.append(-inverse @ system[:-1, -1], 1)
        residual = float(solution @ system @ solution)
        return products, scale, inverse, solution, residual, 2 * np.log(np.diag(lower)).sum()

    def _criterion(self, point: Floats) -> tuple[float, Floats]:
        """-2 log restricted likelihood, less a constant, and its gradient."""
        ratios = np.expm1(point) / self.rows_per_level
        products, scale, inverse, solution, residual, log_det = self._solve(ratios)
        inflation = 1 + self.sizes * ratios[0]
        value = self.users @ np.log(inflation) + log_det + self.freedom * np.log(residual)

        change = -np.tensordot(inflation**-2.0, self.between, 1) * np.outer(scale, scale)
        by_user = (
            self.users @ (self.sizes / inflation)
            + (inverse * change[:-1, :-1]).sum()
            + self.freedom * (solution @ change @ solution) / residual
        )
        # Two forms of one derivative: the first is exact at a ratio of 0, and the second does
        # not cancel to noise at a large one.
        random = slice(self.random)
        scaled = products[random] * scale
        when_small = (
            np.diag(products)[random]
            - (scaled[:, :-1] @ inverse * scaled[:, :-1]).sum(axis=1)
            - self.freedom * (scaled @ solution) ** 2 / residual
        )
        when_large = 1 - np.diag(inverse)[random] - self.freedom * solution[random] ** 2 / residual
        is_large = point[1:][self.factor_of] > 1
        by_column = np.divide(when_large, scale[random] ** 2, out=when_small, where=is_large)
        gradient = np.append(by_user, np.bincount(self.factor_of, by_column))
        return float(value), gradient * np.exp(point) / self.rows_per_level
