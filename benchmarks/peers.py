"""Other tools on the same jobs. Each returns a function that gives its fitted linear predictor."""

import numpy as np


def both_unfoldings(fit, y, rank):
    n_layers, n, _ = y.shape
    fits = [fit(y.transpose(axes).reshape(n, -1), rank) for axes in ((1, 0, 2), (2, 0, 1))]
    left, right = fits[0]
    return lambda: (left @ right.T).reshape(n, n_layers, n).swapaxes(0, 1)


def glmpca(matrix, rank):
    import fastglmpca

    options = {"col_size_factor": False, "row_intercept": False, "progress_bar": False}
    model = fastglmpca.poisson(matrix.astype(np.float32), n_pcs=rank, return_model=True, **options)
    return model.U * model.d, model.V


def gcp(objective, linearize, matrix, rank):
    import pyttb
    from pyttb.gcp.handles import Objectives
    from pyttb.gcp.optimizers import LBFGSB
    from sklearn.utils.extmath import randomized_svd

    matrix = matrix.astype(float)
    left, values, right = randomized_svd(linearize(matrix), rank, random_state=0)
    start = pyttb.ktensor([left * np.sqrt(values), right.T * np.sqrt(values)])
    tensor, loss = pyttb.tensor(matrix), Objectives[objective]
    fit = pyttb.gcp_opt(tensor, rank, loss, LBFGSB(), init=start, printitn=0)[0]
    return fit.factor_matrices[0] * fit.weights, fit.factor_matrices[1]


def tucker(y, rank):
    from tensorly.decomposition import partial_tucker

    centred = y - y.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=2, keepdims=True)
    (core, (theta, phi)), _ = partial_tucker(centred, rank=[rank, rank], modes=[1, 2])
    return lambda: y - centred + theta @ core @ phi.T


def fixest(table, covariates, pair_effects):
    """pyfixest's coefficients and errors, clustered by the table's ``pair``."""
    import pyfixest

    effects = "sender^layer + receiver^layer" + " + sender^receiver" * pair_effects
    fit = pyfixest.fepois(
        f"value ~ {' + '.join(covariates)} | {effects}",
        table,
        vcov={"CRV1": "pair"},
        ssc=pyfixest.ssc(k_adj=False, G_adj=False),
    )
    return fit.coef().to_numpy(), fit.se().to_numpy()
