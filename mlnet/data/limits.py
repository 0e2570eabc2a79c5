"""How much memory the input layer may allocate."""

from math import prod

#: Data are refused if the dense arrays that have to be built for them would take more than this.
MOST_BYTES = 8 * 2**30


def check_dense_size(shape: tuple[int, ...], bipartite: bool, n_arrays: int = 1) -> None:
    """Refuse to build this many float64 arrays of a ``(T, n1, n2)`` shape."""
    if (size := 8 * n_arrays * prod(shape)) > MOST_BYTES:
        nodes = f"{shape[1]:,}" + f" by {shape[2]:,}" * bipartite
        raise ValueError(
            f"{nodes} nodes in {shape[0]:,} layers need {size / 2**30:,.1f} GiB as dense arrays, "
            f"and the limit is {MOST_BYTES // 2**30} GiB; keep fewer nodes or layers, or pass "
            "sparse layers or an array on disk"
        )
