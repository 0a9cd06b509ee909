import numpy as np
import pandas as pd
import pytest

from skcalib import diagnose
from skcalib._core.random import make_rng
from skcalib._core.validation import as_floats, check_draws, check_names
from tests.posteriors import gaussian


def test_swapped_axes_name_both_shapes_and_the_fix():
    draws, theta, _ = gaussian(0, 20, 7)
    with pytest.raises(ValueError, match=r"\(7, 20, 2\) and \(20, 2\).*swapaxes\(0, 1"):
        check_draws(draws.swapaxes(0, 1), theta)
    with pytest.raises(ValueError, match=r"swapaxes\(1, 2\)"):
        check_draws(draws.swapaxes(1, 2), theta)


def test_swapped_axes_of_equal_length_give_a_warning():
    draws, theta, _ = gaussian(0, 300, 300)
    with pytest.warns(UserWarning, match="second axis"):
        check_draws(draws.swapaxes(0, 1), theta)


def test_a_masked_draw_is_reported_like_nan():
    draws, theta, _ = gaussian(0, 20, 7)
    masked = np.ma.masked_array(draws)
    masked[17, 3, 1] = np.ma.masked
    with pytest.raises(ValueError, match="simulation 17"):
        check_draws(masked, theta)


def test_a_mask_is_kept_at_any_depth():
    rows = [np.ma.masked_array([1.0, 2.0], [False, True]), [3.0, np.ma.masked]]
    assert np.array_equal(np.isnan(as_floats(rows, "X")), [[False, True]] * 2)
    assert np.isnan(as_floats(np.ma.masked, "X"))


def test_names_come_from_the_argument_then_the_columns():
    frame = pd.DataFrame(np.zeros((3, 2)), columns=["a", "b"])
    assert check_names(frame, None, 2) == ["a", "b"]
    assert check_names(frame, ["c", "d"], 2) == ["c", "d"]
    with pytest.raises(ValueError, match="distinct"):
        check_names(frame, ["c", "c"], 2)


def test_a_seed_does_not_replay_the_users_own_stream():
    assert make_rng(0, "a").random() == make_rng(0, "a").random()
    assert make_rng(0, "a").random() != np.random.default_rng(0).random()


def test_labels_that_contradict_positions_are_refused():
    truths = pd.DataFrame(np.zeros((3, 2)), columns=["a", "b"])
    with pytest.raises(ValueError, match="must follow the order"):
        diagnose(np.zeros((3, 9, 2)), truths, parameter_names=["b", "a"])
    with pytest.raises(ValueError, match="must come in the order"):
        as_floats([truths, truths[["b", "a"]]], "X")
