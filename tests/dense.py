"""The joint model written out literally, one row of the Jacobian for each cell."""

import numpy as np


class Dense:
    """Everything follows from ``eta`` by finite differences and dense linear algebra."""

    def __init__(self, model, structure):
        self.model, self.family = model, model.family
        self.shapes = [part.shape for part in structure]
        self.params = np.concatenate([part.ravel() for part in structure])
        n = model.endog.shape[1]
        self.cells = np.nonzero(~np.isnan(model.endog) & ~np.eye(n, dtype=bool))
        self.y = model.endog[self.cells]
        self.mean = self.family.link.inverse(self.eta(self.params))
        self.score, self.weight = self.y - self.mean, self.family.variance(self.mean)
        self.jacobian = self.jacobian_at(self.params)
        self.information = self.jacobian.T @ (self.weight[:, None] * self.jacobian)
        _, i, j = self.cells
        self.pairs = np.unique(np.minimum(i, j) * n + np.maximum(i, j), return_inverse=True)[1]

    def split(self, params):
        edges = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])[:-1]
        return [p.reshape(s) for p, s in zip(np.split(params, edges), self.shapes, strict=True)]

    split_interaction = split

    def eta(self, params):
        theta, phi, connection, beta, alpha, coef = self.split(params)
        eta = theta.T @ connection @ phi + beta[:, :, None] + alpha[:, None, :]
        for weight, x in zip(coef, self.model.exog.values(), strict=True):
            eta = eta + weight * x
        return eta[self.cells]

    def jacobian_at(self, params):
        """Exact, as the predictor is linear in each parameter."""
        return derivative(self.eta, params, step=1.0)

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
        theta, phi = (side - side.mean(axis=1, keepdims=True) for side in (theta, phi))
        layers, n = theta.T @ connection @ phi, theta.shape[1]
        sides = []
        for matrices, k in ((layers, len(theta)), (layers.swapaxes(1, 2), len(phi))):
            vectors = np.linalg.svd(np.hstack(list(matrices)), full_matrices=False)[0][:, :k]
            sides.append(np.sqrt(n) * vectors * np.sign(np.sum(vectors**3, axis=0)))
        matrices = sides[0].T @ layers @ sides[1] / n**2
        return np.concatenate([coef, matrices.ravel(), sides[0].ravel(), sides[1].ravel()])

    def pair_errors(self, scores, bread):
        """What each pair adds to the error in `reported`."""
        sums = np.zeros((self.pairs.max() + 1, len(self.params)))
        np.add.at(sums, self.pairs, self.jacobian * scores[:, None])
        return derivative(self.reported, self.params) @ self.inverse(bread) @ sums.T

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
