"""Work through large arrays a few rows at a time."""


def row_blocks(n_rows: int, row_size: int, *, max_size: int = 2**18) -> list[slice]:
    """Split rows of ``row_size`` numbers into slices of about ``max_size`` numbers.

    The split depends on the shapes alone, so results do not depend on ``n_jobs``.
    """
    step = max(1, max_size // max(1, row_size))
    return [slice(k, min(k + step, n_rows)) for k in range(0, n_rows, step)]
