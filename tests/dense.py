"""The joint model written out literally, one row of the Jacobian for each cell."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr


class Dense:
    """Everything follows from ``eta`` by finite differences and dense linear algebra."""

    def __init__(self, model, structure, node_weights=None):
        self.model, self.family = model, model.family
        self.shapes = [part.shape for part in structure]
        self.params = np.concatenate([part.ravel() for part in structure])
        n = model.endog.shape[1]
        self.node_weights = np.ones((2, n)) if node_weights is None else node_weights
        self.cells = np.nonzero(~np.isnan(model.endog) & ~np.eye(n, dtype=bool))
        self.y = model.endog[self.cells]
        self.mean = self.family.link.inverse(self.eta(self.params))
        self.score, self.weight = self.y - self.mean, self.family.variance(self.mean)
        self.jacobian = self.jacobian_at(self.params)
        self.information = self.jacobian.T @ (self.weight[:, None] * self.jacobian)
        _, i, j = self.cells
        self.pairs = np.unique(np.minimum(i, j) * n + np.maximum(i, j), return_inverse=True)[1]

    def split(self, params):
        """Any leading axes hold several vectors of parameters."""
        edges = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])[:-1]
        parts = zip(np.split(params, edges, axis=-1), self.shapes, strict=True)
        return [part.reshape(params.shape[:-1] + shape) for part, shape in parts]

    split_interaction = split

    def eta(self, params):
        theta, phi, connection, beta, alpha, coef = self.split(params)
        eta = theta.mT[..., None, :, :] @ connection @ phi[..., None, :, :]
        eta = (eta + beta[..., None] + alpha[..., None, :])[..., *self.cells]
        for number, x in enumerate(self.model.exog.values()):
            eta += coef[..., number, None] * x[self.cells]
        return eta

    def jacobian_at(self, params):
        """Exact, as the predictor is linear in each parameter."""
        return (self.eta(params + np.eye(len(params))) - self.eta(params)).T

    def hessian(self):
        """Of minus the log-likelihood."""

        def gradient(params):
            mean = self.family.link.inverse(self.eta(params))
            return self.jacobian_at(params).T @ (mean - self.y)

        return derivative(gradient, self.params)

    def inverse(self, matrix):
        """The inverse on the directions that change the predictor."""
        values, vectors = np.linalg.eigh(self.information)
        basis = vectors[:, values > 1e-9 * values.max()]
        return basis @ np.linalg.inv(basis.T @ matrix @ basis) @ basis.T

    def reported(self, params):
        """The coefficients, matrices and positions under the documented normalisation."""
        theta, phi, connection, _, _, coef = self.split_interaction(params)
        roots = [np.sqrt(weights / weights.sum()) for weights in self.node_weights]
        theta, phi = (
            (side - (side @ root**2)[:, None]) * root
            for side, root in zip((theta, phi), roots, strict=True)
        )
        layers, sides = theta.T @ connection @ phi, []
        for matrices, own, root in zip((layers, layers.mT), (theta, phi), roots, strict=True):
            vectors = np.linalg.svd(np.hstack(list(matrices)), full_matrices=False)[0].T[: len(own)]
            sides.append(vectors.T * np.sign(vectors**3 @ (1 / root)))
        matrices = sides[0].T @ layers @ sides[1]
        sides = [side / root[:, None] for side, root in zip(sides, roots, strict=True)]
        return np.concatenate([coef, matrices.ravel(), sides[0].ravel(), sides[1].ravel()])

    def pair_errors(self, scores, bread):
        """What each pair adds to the error in `reported`."""
        sums = np.zeros((self.pairs.max() + 1, len(self.params)))
        np.add.at(sums, self.pairs, self.jacobian * scores[:, None])
        return derivative(self.reported, self.params) @ self.inverse(bread) @ sums.T

    def direct_errors(self, scores):
        """Each pair's errors in the entries with all positions and coefficients held fixed.

        Also the information about each entry.
        """
        numbers = self.split(np.arange(len(self.params)))
        own = self.jacobian[:, np.concatenate([part.ravel() for part in numbers[2:5]])]
        inverse = np.linalg.pinv(own.T @ (self.weight[:, None] * own), 1e-10)[: numbers[2].size]
        by_pair = np.eye(self.pairs.max() + 1)[self.pairs]
        return inverse @ own.T * scores @ by_pair, 1 / inverse.diagonal()

    def jackknife_scores(self, damping):
        inverse, scores = self.inverse(self.information), np.empty_like(self.score)
        for pair in np.unique(self.pairs):
            own = self.pairs == pair
            rows = self.jacobian[own]
            hat = self.weight[own, None] * (rows @ inverse @ rows.T)
            scores[own] = np.linalg.solve(np.eye(len(hat)) - damping * hat, self.score[own])
        return scores


def derivative(function, at, step=1e-5):
    columns = [function(at + move) - function(at - move) for move in step * np.eye(len(at))]
    return np.array(columns).T / (2 * step)


def three_way_bias(y, mean, x):
    """The bias of a three-way PPML coefficient, as Weidner and Zylkin (2021) estimate it.

    With the pair effects profiled out, a pair's layers are multinomial. ``S``, ``H`` and ``G`` are
    the first, minus the second and the third derivative of that likelihood in the predictor.
    """
    n_layers, n, _ = y.shape
    t, i, j = cells = np.nonzero(mean)
    codes = (t * n + i, t * n + j, i * n + j)
    dummies = sparse.hstack([sparse.eye_array(n * max(n, n_layers)).tocsr()[c] for c in codes])
    root, partialled = np.sqrt(mean[cells]), np.zeros(y.shape)
    # Columns of unit length make the iterations converge.
    dummies = dummies / np.sqrt(mean[cells] @ dummies).clip(1e-100)
    effects = lsqr(dummies * root[:, None], x[cells] * root, atol=1e-10, btol=1e-10)[0]
    partialled[cells] = x[cells] - dummies @ effects

    total = 0.0
    for arrays in ((y, mean, partialled), (y.mT, mean.mT, partialled.mT)):
        for node in range(n):
            H, HxS, Gx, SS = np.zeros((4, n_layers, n_layers))
            for partner in np.flatnonzero(arrays[1][:, node].any(axis=0)):
                flows, fitted, rest = (each[:, node, partner] for each in arrays)

                def hessian(shift, fitted=fitted):
                    shares = fitted * np.exp(shift) / (fitted @ np.exp(shift))
                    return fitted.sum() * (np.diag(shares) - np.outer(shares, shares))

                own, S = hessian(0 * rest), flows - fitted
                H += own
                HxS += np.outer(own @ rest, S)
                Gx -= (hessian(1e-5 * rest) - hessian(-1e-5 * rest)) / 2e-5
                SS += np.outer(S, S)
            inverse = np.linalg.pinv(H, 1e-10)
            total += np.trace(Gx @ inverse @ SS @ inverse) / 2 - np.trace(inverse @ HxS)
    return n / (n - 1) * total / np.sum(mean * partialled**2)
