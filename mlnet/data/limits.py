"""How much memory the input layer may allocate."""

import shutil
import tempfile
from math import prod

#: Data are refused if the dense arrays that have to be built for them would take more than this.
MAX_BYTES = 8 * 2**30
#: Every sweep visits every cell, even those of sparse layers. This many take minutes each time.
MAX_CELLS = 2**38
#: A file, once decompressed.
MAX_FILE_BYTES = 2 * 2**30


def check_dense_size(shape: tuple[int, ...], bipartite: bool, n_arrays: int = 1) -> None:
    """Refuse to build this many float64 arrays of a ``(T, n1, n2)`` shape."""
    if (size := 8 * n_arrays * prod(shape)) > MAX_BYTES:
        nodes = f"{shape[1]:,}" + f" by {shape[2]:,}" * bipartite
        raise ValueError(
            f"{nodes} nodes in {shape[0]:,} layers need {size / 2**30:,.1f} GiB as dense arrays, "
            f"and the limit is {MAX_BYTES // 2**30} GiB; keep fewer nodes or layers, or pass "
            "sparse layers or an array on disk"
        )


def check_design_size(n_rows: int, n_columns: int) -> None:
    """Refuse a formula with too many covariates, or a category with too many levels."""
    if (size := 8 * n_rows * n_columns) > MAX_BYTES:
        raise ValueError(
            f"{n_columns:,} covariates for {n_rows:,} rows need {size / 2**30:,.1f} GiB, and the "
            f"limit is {MAX_BYTES // 2**30} GiB; for pairs' dummies use pair_effects"
        )


def check_cells(shape: tuple[int, ...]) -> None:
    """Refuse a network that could be held, but not swept."""
    if prod(shape) > MAX_CELLS:
        raise ValueError(
            f"{max(shape[1:]):,} nodes in {shape[0]:,} layers make {prod(shape):,} cells, or "
            f"{8 * prod(shape) / 2**30:,.0f} GiB, and the limit is {MAX_CELLS:,}; keep fewer "
            "nodes, or use mlnet.blockmodels, which visits only the edges"
        )


def check_scratch_space(size: int) -> None:
    """Refuse to unpack more bytes than the temporary folder has room for."""
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"unpacking endog needs {size / 2**30:,.1f} GiB, and {folder} has {free / 2**30:,.1f} "
            "free; set TMPDIR to a folder with more room"
        )
