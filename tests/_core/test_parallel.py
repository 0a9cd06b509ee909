import warnings

import pytest
from sklearn import config_context, get_config

from skcalib._core.notes import silenced, warn
from skcalib._core.parallel import Parallel, delayed


def test_threads_take_the_callers_settings_and_leave_the_filters_alone():
    def task():
        warn("From a task.")
        return get_config()["working_memory"], warnings.filters

    with silenced() as held, config_context(working_memory=7):
        seen = Parallel(n_jobs=2, prefer="threads")(delayed(task)() for _ in range(9))
    assert len(held) == 9
    assert all(size == 7 and filters is warnings.filters for size, filters in seen)


@pytest.mark.slow
def test_processes_take_the_callers_filters_and_silences():
    with warnings.catch_warnings(action="error"):
        with silenced():
            Parallel(n_jobs=2)([delayed(warn)("Held.")])
        with pytest.raises(UserWarning, match="Raised"):
            Parallel(n_jobs=2)([delayed(warn)("Raised.")])
