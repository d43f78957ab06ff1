import jax
import numpy as np


def test_the_installed_compiler_sums_products_rightly():
    """JAX 0.10.2 does not, and so gives Craftax other worlds in a batch than one by one."""

    def weighted(a, b, weights):
        return (a * b).sum(-1) * weights[..., 0]

    shapes = (64, 64, 2), (64, 64, 64, 2), (64, 64, 2)
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    np.testing.assert_allclose(jax.jit(weighted)(*arrays), weighted(*arrays), atol=1e-4)
