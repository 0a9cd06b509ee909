"""A user's program: what it stores with one release, and does with it in a later one.

The stored files name this module and its functions, and hold results for its inputs.
Add to it, but change nothing that is here.
"""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skcalib as sk
from skcalib import benchmark, inference, metrics, surrogates, tasks

SEED = {"random_state": 0}
QUIET = {"progress": False, **SEED}
NAMES = ["a", "b"]
PRIOR = {name: stats.norm() for name in NAMES}
SD = 0.5**0.5

# The stream of RandomState is the same in every version of NumPy.
_rng = np.random.RandomState(0)
THETA = _rng.normal(size=(300, 2))
DATA = THETA + _rng.normal(size=THETA.shape)
NOISE = _rng.normal(size=(300, 30, 2))
EXACT = DATA[:, None] / 2 + SD * NOISE
WRONG = DATA[:, None] / 2 + SD * (1 + NOISE / 2)
BLIND = SD * NOISE  # Only a map that sees the data can mend these.
FRAME = pd.DataFrame(THETA, columns=NAMES)
FIRST, SECOND = NOISE[:5].reshape(-1, 2), NOISE[5:10].reshape(-1, 2) + 0.5


def simulator(theta, rng):
    return rng.normal(theta)


def fragile_simulator(theta, rng):
    return rng.normal(theta) if theta[0] < 1 else np.full(2, np.nan)


def sampler(data, rng):
    return data / 2 + SD * (1 + rng.normal(size=(30, 2)) / 2)


def log_likelihood(theta, x):
    return -np.sum((x - theta) ** 2, axis=-1) / 2


def log_ratio(data, theta):
    return np.sum(
        stats.norm.logpdf(data, theta) - stats.norm.logpdf(data, 0, 1 / SD), 1
    )


def total(theta, data):
    return theta.sum(axis=1)


def dawid_sebastiani(draws, theta):
    variance = draws.var(axis=1, ddof=1)
    return np.sum((theta - draws.mean(axis=1)) ** 2 / variance + np.log(variance), 1)


class FollowsData:
    def n_coefficients(self, n_params):
        return n_params

    def apply(self, coef, draws, centre, data):
        return draws + coef * np.asarray(data)[:, None]


def run_simulate(simulator, sampler, folder):
    sims = sk.simulate(
        PRIOR, simulator, sampler, n_simulations=12, checkpoint=folder, **QUIET
    )
    return numbers(sims)


def run_calibrate(simulator, sampler, folder):
    result = sk.calibrate(
        DATA[0], PRIOR, simulator, sampler, n_simulations=40, checkpoint=folder, **QUIET
    )
    sims = result.simulations
    return numbers([sims.theta, sims.data, sims.draws, result.observed_draws])


def run_benchmark(simulator, sampler, folder):
    results = benchmark.run_benchmark(
        [tasks.Task(PRIOR, simulator)],
        [inference.RejectionABC()],
        [200],
        observations={"custom": DATA[:1]},
        references={"custom": EXACT[:1]},
        metrics="mmd",
        n_draws=30,
        checkpoint=folder,
        **QUIET,
    )
    return numbers([results["mmd"], *results.draws.values()])


CHECKPOINTS = {
    "simulate": run_simulate,
    "calibrate": run_calibrate,
    "benchmark": run_benchmark,
}


def numbers(value, path=""):
    """Return every number that is reachable by public names, by its path."""
    if isinstance(value, pd.DataFrame):
        parts = {name: value[name].to_numpy() for name in value.select_dtypes("number")}
    elif isinstance(value, bool | int | float | np.ndarray | np.generic):
        array = np.asarray(value)
        return {path: array} if array.dtype.kind in "biuf" else {}
    elif hasattr(value, "_asdict"):
        parts = value._asdict() | dict(enumerate(value))
    elif isinstance(value, dict):
        parts = value
    elif isinstance(value, list | tuple):
        parts = dict(enumerate(value))
    elif type(value).__module__.startswith("skcalib"):
        names = [name for name in dir(value) if name[0] != "_"]
        if isinstance(value, BaseEstimator) or dataclasses.is_dataclass(value):
            names = [name for name in names if name not in ("network_", "display")]
        parts = {name: getattr(value, name, None) for name in names}
    else:
        parts = {}
    found = {}
    for name, part in parts.items():
        found |= numbers(part, f"{path}/{name}")
    return found


def reloaded(thing):
    with tempfile.TemporaryDirectory() as folder:
        thing.save(Path(folder) / "file")
        return type(thing).load(Path(folder) / "file")


def show(thing):
    """Print and draw an object, and return its table if it has one."""
    assert str(thing).strip() and repr(thing).strip()
    if hasattr(thing, "plot"):
        assert thing.plot().figure_.axes
    return thing.to_frame() if hasattr(thing, "to_frame") else None


def use_calibrator(calibrator, draws=WRONG, **data):
    one = {key: value[0] for key, value in data.items()}
    few = {key: value[:3] for key, value in data.items()}
    moved = [calibrator.transform(draws[:3], **few)]
    moved.append(calibrator.transform(pd.DataFrame(draws[0], columns=NAMES), **one))
    if all(
        isinstance(getattr(calibrator, name, ""), str)
        for name in ("family", "scoring_rule")
    ):
        moved.append(reloaded(calibrator).transform(draws[:3], **few))
    return moved


def use_report(report):
    with tempfile.TemporaryDirectory() as folder:
        report.to_html(Path(folder) / "report.html")
        assert "<html" in (Path(folder) / "report.html").read_text("utf-8")
    assert all(f.kind and f.effect and f.advice for f in report.findings)
    return [show(report), report.to_frame("parameters"), report.to_frame("findings")]


def use_calibration(result):
    show(result)
    moved = result.calibrator.transform(result.observed_draws)
    return [moved, show(result.report), use_report(result.report.diagnosis_before)]


def use_validator(validator):
    return [show(validator), validator.score(EXACT, THETA, data=DATA)]


def use_task(task):
    theta = task.true_parameters[0]
    used = [task.simulator(theta, 0)]
    if task.has_reference:
        used.append(task.log_posterior(theta, task.observations[0]))
    return used


def calibrator(draws=WRONG, theta=FRAME, *, data=None, **settings):
    return sk.ScoringRuleCalibrator(**settings, **SEED).fit(draws, theta, data=data)


def local_c2st():
    return sk.LocalC2ST(n_resamples=19, **SEED).fit(WRONG, FRAME, data=DATA)


def misspecification():
    return sk.MisspecificationTest(**SEED).fit(pd.DataFrame(DATA, columns=["u", "v"]))


def predictive():
    return sk.PredictiveCheck(simulator, n_replicates=99, **SEED).fit(FIRST)


def amortized(estimator, **settings):
    return (
        lambda: estimator(n_draws=10, **settings, **SEED).fit(DATA[:150], THETA[:150]),
        lambda fitted: fitted.transform(DATA[:2]),
    )


def neural(estimator, method, **settings):
    make, _ = amortized(estimator, max_epochs=1, **settings)
    return make, lambda fitted: getattr(fitted, method)(DATA[:5], THETA[:5])


def algorithm(estimator, **settings):
    def use(algorithm):
        return algorithm.sample_posterior(PRIOR, simulator, DATA[0]).shape

    def make():
        made = estimator(n_draws=20, **settings, **SEED)
        use(made)
        return made

    return make, use


# Each object's name, how it is made, and how it is used once it has been loaded.
OBJECTS = {
    "affine": (
        lambda: calibrator(np.exp(WRONG), np.exp(FRAME), bounds=[(0, None), (0, 1e3)]),
        lambda fitted: use_calibrator(fitted, np.exp(WRONG)),
    ),
    "cholesky": (lambda: calibrator(family="cholesky", penalty=0), use_calibrator),
    "conditional": (
        lambda: calibrator(BLIND, data=DATA, family="conditional"),
        lambda fitted: use_calibrator(fitted, BLIND, data=DATA),
    ),
    "own_family": (
        lambda: calibrator(BLIND, data=DATA, family=FollowsData()),
        lambda fitted: use_calibrator(fitted, BLIND, data=DATA),
    ),
    "own_rule": (lambda: calibrator(scoring_rule=dawid_sebastiani), use_calibrator),
    "coverage_calibrator": (
        lambda: sk.CoverageCalibrator(**SEED).fit(WRONG, FRAME),
        lambda fitted: [use_calibrator(fitted), fitted.predict_interval(WRONG[:3])],
    ),
    "calibration_result": (
        lambda: sk.calibrate(
            DATA[0], PRIOR, simulator, sampler, n_simulations=60, **QUIET
        ),
        use_calibration,
    ),
    "pipeline": (
        lambda: make_pipeline(
            StandardScaler(),
            inference.RejectionABC(n_draws=20, **SEED),
            sk.ScoringRuleCalibrator(**SEED),
        ).fit(DATA, THETA),
        lambda fitted: fitted.transform(DATA[:2]),
    ),
    "pipeline_of_calibrators": (
        lambda: make_pipeline(
            sk.ScoringRuleCalibrator(**SEED), sk.CoverageCalibrator(**SEED)
        ).fit(WRONG, THETA),
        lambda fitted: fitted.transform(WRONG[:2]),
    ),
    "sbc": (
        lambda: sk.SBCValidator(quantities=[total], **SEED).fit(
            WRONG, FRAME, data=DATA
        ),
        use_validator,
    ),
    "coverage_test": (lambda: sk.CoverageTest(**SEED).fit(WRONG, FRAME), use_validator),
    "tarp": (lambda: sk.CoverageTest("tarp", **SEED).fit(WRONG, FRAME), use_validator),
    "joint": (
        lambda: sk.JointCalibrationTest(**SEED).fit(WRONG, FRAME, data=DATA),
        show,
    ),
    "failed_report": (
        lambda: sk.diagnose(
            WRONG, FRAME, data=DATA, observed=DATA[0], observed_draws=WRONG[0], **SEED
        ),
        use_report,
    ),
    "passed_report": (lambda: sk.diagnose(EXACT, FRAME, **SEED), use_report),
    "local_c2st": (local_c2st, lambda fitted: fitted.test(WRONG[0], DATA[0])),
    "local_c2st_result": (lambda: local_c2st().test(WRONG[0], DATA[0]), show),
    "misspecification": (misspecification, lambda fitted: fitted.test([0.0, 9.0])),
    "misspecification_result": (lambda: misspecification().test([0.0, 9.0]), show),
    "predictive": (predictive, lambda fitted: fitted.test([0.0, 9.0])),
    "predictive_result": (lambda: predictive().test([0.0, 9.0]), show),
    "surrogate_result": (
        lambda: surrogates.ratio_mean_test(log_ratio, theta=THETA[0], marginal=DATA),
        show,
    ),
    "simulations": (
        lambda: sk.simulate(
            PRIOR,
            fragile_simulator,
            sampler,
            n_simulations=20,
            proposal={name: stats.norm(0, 2) for name in NAMES},
            on_error="record",
            **QUIET,
        ),
        lambda sims: [show(sims), reloaded(sims), sims[:3] + sims[5:7]],
    ),
    "energy_scorer": (sk.EnergyScorer, lambda scorer: scorer.score(WRONG, THETA)),
    "c2st_scorer": (
        lambda: sk.C2STScorer().fit(pd.DataFrame(FIRST, columns=NAMES)),
        lambda scorer: scorer.score(SECOND),
    ),
    "mmd_scorer": (
        lambda: sk.MMDScorer().fit(FIRST),
        lambda scorer: [scorer.score(SECOND), scorer.test(SECOND)],
    ),
    "log_prob_scorer": (
        sk.LogProbScorer,
        lambda scorer: scorer.score(WRONG, THETA, log_prob_true=THETA[:, 0]),
    ),
    "reference_scorer": (
        lambda: sk.ReferenceScorer(DATA[:2], EXACT[:2], metric="mmd"),
        lambda scorer: scorer.score(WRONG[:2]),
    ),
    "metric_results": (
        lambda: [
            metrics.c2st_test(FIRST, SECOND, **SEED),
            metrics.mmd_test(FIRST, SECOND, **SEED),
            metrics.moment_errors(FIRST, SECOND),
            metrics.negative_log_prob(THETA[:, 0]),
            metrics.ensemble_disagreement([FIRST, SECOND], metric="mmd"),
        ],
        lambda results: [[show(result), len(result)] for result in results],
    ),
    "smallest_budget": (
        lambda: sk.smallest_budget("n"),
        lambda refit: refit(
            {"params": [{"n": 9}, {"n": 5}]}
            | {f"split{i}_test_score": [1.0, 0.9 + i / 10] for i in range(3)}
        ),
    ),
    "rejection_abc": amortized(inference.RejectionABC),
    "random_forest_abc": amortized(inference.RandomForestABC, n_trees=3),
    "sampler_of_function": amortized(inference.PosteriorSampler, sampler=sampler),
    "sampler_of_regressor": amortized(
        inference.PosteriorSampler, sampler=BayesianRidge()
    ),
    "smc_abc": algorithm(inference.SMCABC, n_simulations=500),
    "synthetic_likelihood": algorithm(
        inference.SyntheticLikelihood,
        n_repeats=10,
        n_candidates=20,
        n_chains=4,
        n_warmup=10,
    ),
    "calibrated_algorithm": algorithm(
        benchmark.Calibrated,
        algorithm=inference.RejectionABC(),
        calibrator=sk.ScoringRuleCalibrator(),
        n_simulations=400,
    ),
    "npe": neural(inference.NPE, "log_prob"),
    "nle": neural(inference.NLE, "log_likelihood", prior=PRIOR),
    "nre": neural(inference.NRE, "log_ratio", prior=PRIOR),
    "benchmark_results": (
        lambda: benchmark.run_benchmark(
            ["two_moons"],
            [inference.RejectionABC()],
            [200, 400],
            n_observations=2,
            metrics="mmd",
            n_draws=20,
            **QUIET,
        ),
        lambda results: [show(results), results.summary()],
    ),
    "own_task": (lambda: tasks.Task(PRIOR, simulator, log_likelihood), use_task),
} | {
    f"task_{name}": (lambda name=name: tasks.get_task(name), use_task)
    for name in tasks.list_tasks()
}
