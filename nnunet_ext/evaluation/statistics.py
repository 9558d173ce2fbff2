"""Agreement between two sets of measurements, and tests between several methods."""

import math
import warnings
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

MIN_SUBJECTS = 3
LIMITS_OF_AGREEMENT_SD = 1.96


def _mean_squares(values: np.ndarray) -> tuple[float, float, float]:
    """Of the subjects, the raters and the residual, in a ``(subject, rater)`` table."""
    subjects, raters = values.shape
    rows, columns = values.mean(axis=1), values.mean(axis=0)
    residual = values - rows[:, None] - columns + values.mean()
    return (
        raters * rows.var(ddof=1),
        subjects * columns.var(ddof=1),
        (residual**2).sum() / ((subjects - 1) * (raters - 1)),
    )


def icc(values: np.ndarray) -> tuple[float, float, float]:
    """ICC(2,1) of Shrout and Fleiss (1979) and its 95 % interval, for ``(subject, rater)``."""
    (n, k), (between, raters, error) = values.shape, _mean_squares(values)
    if raters + error <= 1e-12 * between:
        return (1.0, 1.0, 1.0) if between else (math.nan,) * 3
    value = (between - error) / (between + (k - 1) * error + k * (raters - error) / n)
    a, b = k * value * raters, (n * (1 + (k - 1) * value) - k * value) * error
    freedom = (k - 1) * (n - 1) * (a + b) ** 2 / ((n - 1) * a**2 + b**2)
    upper, lower = stats.f.ppf(0.975, n - 1, freedom), stats.f.ppf(0.975, freedom, n - 1)
    rest = k * raters + (k * n - k - n) * error
    return (
        value,
        n * (between - upper * error) / (upper * rest + n * between),
        n * (lower * between - error) / (rest + n * lower * between),
    )


def paired_tests(a: np.ndarray, b: np.ndarray) -> dict[str, float]:
    """Shapiro-Wilk on the differences, and the two-sided paired t-test."""
    if len(a) < MIN_SUBJECTS or np.ptp(a - b) < 1e-12:
        return {"shapiro_p": math.nan, "t": math.nan, "t_test_p": math.nan}
    test = stats.ttest_rel(a, b)
    return {"shapiro_p": stats.shapiro(a - b).pvalue, "t": test.statistic, "t_test_p": test.pvalue}


def agreement(measured: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """Bland-Altman (measured minus reference), ICC(2,1), SEM and Pearson's r."""
    difference = measured - reference
    result = {
        "n": len(difference),
        "bias": difference.mean(),
        "mean_absolute_error": np.abs(difference).mean(),
    }
    if len(difference) < MIN_SUBJECTS:
        return result
    spread, both = LIMITS_OF_AGREEMENT_SD * difference.std(ddof=1), np.c_[measured, reference]
    with warnings.catch_warnings(action="ignore"):  # a constant column has no correlation
        value, low, high = icc(both)
        correlation = stats.pearsonr(measured, reference).statistic
    return result | {
        "lower_limit": result["bias"] - spread,
        "upper_limit": result["bias"] + spread,
        "icc": value,
        "icc_low": low,
        "icc_high": high,
        "sem": both.std(ddof=1) * math.sqrt(max(1 - value, 0)),
        "pearson_r": correlation,
        **paired_tests(measured, reference),
    }


def compare_methods(table: pd.DataFrame) -> Iterator[dict[str, object]]:
    """A row per pair of methods, from one value per subject (rows) and method (columns).

    Tukey's test uses the repeated-measures ANOVA's residual, so it keeps the pairing.
    """
    values, (n, k) = table.to_numpy(float), table.shape
    anova, error = {"anova_f": math.nan, "anova_p": math.nan}, math.nan
    if n >= MIN_SUBJECTS and _mean_squares(values)[2] > 1e-20:
        from statsmodels.stats.anova import AnovaRM

        long = pd.DataFrame(
            {
                "value": values.ravel(),
                "subject": np.repeat(range(n), k),
                "method": np.tile(range(k), n),
            }
        )
        fitted = AnovaRM(long, "value", "subject", ["method"]).fit().anova_table.iloc[0]
        anova, error = (
            {"anova_f": fitted["F Value"], "anova_p": fitted["Pr > F"]},
            _mean_squares(values)[2],
        )
    for a, b in combinations(range(k), 2):
        difference = (values[:, a] - values[:, b]).mean()
        tukey = stats.studentized_range.sf(
            abs(difference) / math.sqrt(error / n), k, (n - 1) * (k - 1)
        )
        yield {
            "method": table.columns[a],
            "other_method": table.columns[b],
            "n": n,
            "mean_difference": difference,
            **paired_tests(values[:, a], values[:, b]),
            **anova,
            "tukey_p": tukey,
        }
