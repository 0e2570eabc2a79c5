"""Parameters against observations."""

from mlnet.estimators.separation import Sample


def count_parameters(
    sample: Sample, rank: tuple[int, int], degree_rank: tuple[int, int] | None
) -> int:
    """The number of free parameters in the linear predictor."""
    n_layers, (k1, k2) = sample.layers.sum(), rank
    # A layer has one level. All else on a side is centred, and an undirected network has one side.
    total = len(sample.source.covariates) + n_layers
    for side in range(1 if sample.source.symmetric else 2):
        n_nodes = sample.nodes[side].sum()
        total += rank[side] * (n_nodes - 1 - rank[side])
        if degree_rank is None:
            total += sample.live[side].sum() - n_layers
        else:
            total += degree_rank[side] * (n_nodes - 1 - degree_rank[side] + n_layers)
    return int(total + n_layers * (k1 * (k1 + 1) // 2 if sample.source.symmetric else k1 * k2))


def is_identified(sample: Sample, rank: tuple[int, int]) -> bool:
    """Whether every layer and node in use has more cells than parameters of its own."""
    rows, columns = (side.sum(axis=1) for side in sample.live)
    spare = sample.counts.rows.sum(axis=1) - rows - columns + 1
    by_layer = (spare > rank[0] * rank[1]) & (rows > rank[0]) & (columns > rank[1])
    by_node = (
        (counts - live).sum(axis=0)[live.any(axis=0)] > k
        for counts, live, k in zip(sample.counts, sample.live, rank, strict=True)
    )
    return bool(by_layer[sample.layers].all() and all(side.all() for side in by_node))
