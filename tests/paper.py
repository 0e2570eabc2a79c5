"""Algorithm 1 and equations (13) to (23) of the paper, written out densely with its own symbols."""

from itertools import combinations

import numpy as np
from dense import derivative


class Unfolding:
    """The maximum of (13) for one ``n`` by ``n T`` matrix, by alternating Newton steps."""

    def __init__(self, Y, family, trials, d, k, start):
        self.Y, self.family, self.trials, self.d = Y, family, trials, d
        self.n, self.N = n, N = Y.shape
        U, s, Vt = np.linalg.svd(start, full_matrices=False)
        U, V = U[:, :d], Vt[:d].T * s[:d]
        for _ in range(3000):
            before = U @ V.T
            V = V + self._steps(U, *(part.T for part in self.derivatives(U @ V.T)[:2]))
            U = U + self._steps(V, *self.derivatives(U @ V.T)[:2])
            if np.abs(U @ V.T - before).max() < 1e-12:
                break
        U, s, Vt = np.linalg.svd(U @ V.T, full_matrices=False)
        self.U, self.V = U[:, :d] * np.sqrt(n), Vt[:d].T * s[:d] / np.sqrt(n)
        self.U, self.V = (M * np.sign(np.sum(self.U**3, axis=0)) for M in (self.U, self.V))
        self.D = np.sum(self.V**2, axis=0) / N

        J = np.eye(n) - 1 / n
        P = np.linalg.svd(J @ self.U @ self.V.T @ np.kron(np.eye(N // n), J))[0][:, :k]
        self.S = np.sort(np.argsort(-np.linalg.norm(P.T @ self.U, axis=0))[:k])

    def derivatives(self, Z):
        """The first three derivatives of the log-likelihood at unit scale, the second negated."""
        mean = self.family.link.inverse(Z)
        weight = self.trials * self.family.variance(mean)
        return self.Y - self.trials * mean, weight, -weight * self.family.variance.deriv(mean)

    @staticmethod
    def _steps(X, score, weight):
        information = np.einsum("rs,sa,sb->rab", weight, X, X)
        return np.linalg.solve(information, (score @ X)[..., None])[..., 0]

    def sandwich(self, X, score, weight):
        """(16) and (17): ``Sigma^-1 Omega Sigma^-1`` of one row or column, where chosen."""
        bread = np.linalg.inv(X.T @ (weight[:, None] * X))
        return (bread @ X.T @ (score[:, None] ** 2 * X) @ bread)[np.ix_(self.S, self.S)]

    def split(self, phi):
        return phi[: self.n * self.d].reshape(-1, self.d), phi[self.n * self.d :].reshape(
            -1, self.d
        )

    def h(self, phi):
        """The ``d^2`` constraints of (19)."""
        A, B = (M.T @ M / len(M) for M in self.split(phi))
        off = [M[a, b] for M in (A, B) for a, b in combinations(range(self.d), 2)]
        return np.concatenate([off, np.diag(A - B)])

    def bias_function(self, scale):
        """Takes ``l`` to (22), by solving (20) for it."""
        d, n = self.d, self.n
        U, V = self.U * self.D**0.25, self.V / self.D**0.25
        phi = np.concatenate([U.ravel(), V.ravel()])
        first, second, third = (part / scale for part in self.derivatives(U @ V.T))

        def predictor(at):
            u, v = self.split(at)
            return (u @ v.T).ravel()

        x = derivative(predictor, phi, step=1.0)
        H = -x.T @ (second.reshape(-1, 1) * x)
        H[: n * d, n * d :] += np.kron(first, np.eye(d))
        H[n * d :, : n * d] += np.kron(first.T, np.eye(d))
        C = derivative(self.h, phi, step=1.0).T
        system = np.block([[H, C], [C.T, np.zeros((d * d, d * d))]])
        # The constraints are quadratic, and have the same second derivatives in every row of V.
        row = np.eye(len(phi))[n * d : n * d + d]
        bend = derivative(
            lambda a: derivative(lambda b: self.h(phi + (a + b) @ row), np.zeros(d), 1.0).ravel(),
            np.zeros(d),
            1.0,
        )
        bend = bend.reshape(d * d, d, d)

        def bias(l_vector):
            omega, gamma = np.split(
                np.linalg.solve(system, np.append(l_vector, np.zeros(d * d))), [len(phi)]
            )
            along = (x @ omega).reshape(n, self.N)
            total = 0.0
            for column in range(self.N):
                Sigma = U.T @ (second[:, [column]] * U)
                inner = U.T @ ((third * along)[:, [column]] * U) + np.tensordot(gamma, bend, 1)
                total += np.trace(inner @ np.linalg.inv(Sigma))
            return -total / 2

        return bias


class Paper:
    """``connection``, its ``bias`` and ``bse``, and the positions with theirs."""

    def __init__(self, y, family, trials, k, degree_rank, start):
        T, n, _ = y.shape
        first, second = (
            Unfolding(
                np.hstack(list(Y)), family, trials, k + degree_rank + 1, k, np.hstack(list(Z))
            )
            for Y, Z in ((y, start), (y.mT, start.mT))
        )
        self.Theta, self.Phi = Theta, Phi = first.U[:, first.S], second.U[:, second.S]
        V1 = first.V[:, first.S].reshape(T, n, k)
        self.connection = V1.mT @ Phi / n
        J = np.eye(n) - 1 / n
        self.pooled_variance = np.var(J @ y @ J - Theta @ self.connection @ Phi.T, ddof=1)

        scale = self.pooled_variance if type(family).__name__ == "Gaussian" else 1.0
        b1, b2 = first.bias_function(scale), second.bias_function(scale)
        score, weight, _ = first.derivatives(first.U @ first.V.T)
        self.bias, self.bse = np.zeros((2, T, k, k))
        for t, i, j in np.ndindex(T, k, k):
            l1, l2 = np.zeros((2, n + n * T, first.d))
            l1[n + n * t : n + n * t + n, first.S[i]] = Phi[:, j] * first.D[first.S[i]] ** 0.25 / n
            l2[:n, second.S[j]] = V1[t, :, i] / second.D[second.S[j]] ** 0.25 / n
            self.bias[t, i, j] = b1(l1.ravel()) + b2(l2.ravel())
            columns = n * t + np.arange(n)
            variances = [first.sandwich(first.U, score[:, c], weight[:, c])[i, i] for c in columns]
            self.bse[t, i, j] = np.sqrt(Phi[:, j] ** 2 @ variances) / n
        self.position_bse = [
            np.sqrt(
                [
                    np.diag(mode.sandwich(mode.V, *row))
                    for row in zip(*mode.derivatives(mode.U @ mode.V.T)[:2], strict=True)
                ]
            )
            for mode in (first, second)
        ]
