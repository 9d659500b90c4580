"""Attitudes as quaternions, (..., 4) in the order x, y, z, w, and as matrices, (..., 3, 3), from body to world."""

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

UNIT_TOLERANCE = 0.05  # Of a quaternion's length. Rounding and interpolation stay far within it.


def _forms() -> Reals:
    """(9, 16): each entry of a matrix, as a sum of the products of a unit quaternion's numbers."""
    forms, eye = np.zeros((3, 3, 4, 4)), np.eye(3)
    forms[..., :3, :3] = 2 * np.einsum("ia,jb->ijab", eye, eye) - np.einsum("ij,ab->ijab", eye, eye)
    forms[..., :3, 3], forms[..., 3, 3] = -2 * np.cross(eye[:, None], eye), eye
    return ((forms + forms.swapaxes(2, 3)) / 2).reshape(9, 16)


_FORMS = _forms()


def matrices(quaternions: Reals) -> Reals:
    """The same for either sign and any length."""
    products = (quaternions[..., :, None] * quaternions[..., None, :]).reshape(*quaternions.shape[:-1], 16)
    entries = products @ _FORMS.T / np.square(quaternions).sum(axis=-1, keepdims=True)
    return entries.reshape(*quaternions.shape[:-1], 3, 3)


def quaternions(matrices: Reals) -> Reals:
    """Of unit length, even where a matrix is only nearly a rotation."""
    shape = matrices.shape[:-2]
    products = (matrices.reshape(*shape, 9) @ _FORMS).reshape(*shape, 4, 4) + np.eye(4)  # 4 q qᵀ.
    largest = np.diagonal(products, axis1=-2, axis2=-1).argmax(axis=-1)
    return canonical(np.take_along_axis(products, largest[..., None, None], axis=-2)[..., 0, :])


def canonical(quaternions: Reals) -> Reals:
    """Of unit length, and with the sign that makes w positive, or else the last number that is not 0."""
    signs = np.sign(np.sign(quaternions) @ [1.0, 2.0, 4.0, 8.0])
    return quaternions * (signs / np.sqrt(np.square(quaternions).sum(axis=-1)))[..., None] + 0.0


def aligned(quaternions: Reals, others: Reals) -> Reals:
    """With the sign that is nearer to `others`."""
    return np.where((quaternions * others).sum(axis=-1, keepdims=True) < 0, -quaternions, quaternions)


def about_the_vertical(angles: Reals) -> Reals:
    """Matrices, from headings in radians."""
    zeros = np.zeros_like(angles)
    return matrices(np.stack([zeros, zeros, np.sin(angles / 2), np.cos(angles / 2)], axis=-1))
