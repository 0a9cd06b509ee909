"""Alternate between fitting and testing, until there is an answer."""

from dataclasses import replace

from skcalib._core.notes import Note
from skcalib._core.random import draw_seed, make_rng
from skcalib.diagnostics._joint import JointCalibrationTest, Look
from skcalib.diagnostics._prepare.members import MIN_SIMS
from skcalib.diagnostics._prepare.quantities import name_functions
from skcalib.diagnostics._report.report import Report
from skcalib.diagnostics._sequential.growing import SequentialExaminer
from skcalib.diagnostics._sequential.spending import plan_looks
from skcalib.diagnostics._test.tolerance import Acceptance
from skcalib.simulation import Experiment


def run_looks(
    experiment: Experiment, test: JointCalibrationTest, progress: bool
) -> Report:
    """Run as much of the experiment as the test needs; this sets its parameters."""
    from tqdm import tqdm

    n_most = experiment.n_simulations
    examiner = SequentialExaminer(test.alpha, test._check_settings(), n_most)
    given = {} if test.quantities is None else test.quantities
    functions = name_functions(given, "quantities", "quantity", "f(theta, data)")
    bar = tqdm(desc="Checking", total=n_most, unit="fit", disable=not progress)
    with bar, experiment.start(bar) as running:
        rng = make_rng(running.seed, "looks")
        test.set_params(parameter_names=running.names, random_state=draw_seed(rng))
        # Bounds and constraints that cannot be used should not cost any fits.
        test._check_support(running.run.theta, running.names)
        tolerance = test._tolerance_test(len(running.names))
        for n_sims, examiner.share in zip(*plan_looks(n_most), strict=True):
            n_kept = running.complete(n_sims)
            if n_kept < MIN_SIMS and n_sims < n_most:
                continue
            if n_kept < MIN_SIMS:
                running.report_failures(n_sims)
            sims = running.table(n_sims)
            test.set_params(quantities=(sims.quantities or {}) | functions)
            members = test._prepare(sims.draws, sims.theta, data=running.data(n_sims))
            look = test._look(members, examiner, rng)
            answer = tolerance.look(members, rng, examiner.share) if tolerance else None
            bar.set_postfix_str(_evidence(examiner, look, answer))
            is_faulty = examiner.rejects or bool(look.accounts)
            if is_faulty if answer is None else answer.acceptable is not None:
                break
    running.report_failures(n_sims)
    test._describe(members, look, answer, rng)
    notes = list(test.report_.notes)
    if n_sims < n_most:
        notes.insert(0, _early_stop(n_sims, n_most, test.passed_))
    if sims.failures:
        text = (
            f"{len(sims.failures)} of {n_sims} simulations failed and were left out. "
            "If failing depends on the parameters, that can itself fail the test. A "
            "pass speaks only of the data sets that could be fitted."
        )
        notes.insert(0, Note(text, "failures"))
    return replace(test.report_, notes=notes, simulations=sims)


def _evidence(
    examiner: SequentialExaminer, look: Look, answer: Acceptance | None
) -> str:
    if answer is not None and answer.acceptable is not None:
        return "acceptable" if answer.acceptable else "not acceptable"
    if answer is not None:
        return f"undecided, about {answer.n_needed:,} more needed"
    if examiner.rejects or look.accounts:
        return "fault found"
    return (
        f"p = {examiner.stagewise:.2g}, stops at {examiner.share * examiner.alpha:.2g}"
    )


def _early_stop(n_sims: int, n_most: int, passed: bool) -> Note:
    text = f"The run stopped after {n_sims:,} of at most {n_most:,} fits."
    if not passed:
        text += (
            " A run stops when a fault looks large, so the effects below tend to be "
            "too large, and few fits may not tell one cause from another. To measure "
            "or correct the fault, simulate more."
        )
    return Note(text, "early_stop")
