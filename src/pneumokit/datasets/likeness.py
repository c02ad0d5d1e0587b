"""Whether two fingerprints are the same exposure: align them, then compare their fine detail.

All chest films share their coarse shapes, and a patient's follow-up films share more. Only a
copy repeats where each rib crosses each vessel.
"""

import hashlib
from collections.abc import Sequence
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

FINGERPRINT_SIZE = 64
HASH_BITS = 256
Fingerprints = NDArray[np.uint8]
"""Shape (films, 64, 64): each film's exposed area, squashed."""
Images = NDArray[np.float32]

_COARSE = FINGERPRINT_SIZE // 2
_MARGIN = 0.14  # Left out on each side, so that a cropped copy still covers what is compared.


def empty_fingerprints(count: int) -> Fingerprints:
    """Room in a nameless temporary file, so that many films' fingerprints need no memory."""
    with TemporaryFile() as file:
        shape = (max(count, 1), FINGERPRINT_SIZE, FINGERPRINT_SIZE)
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))[:count]


def picked(fingerprints: Fingerprints, places: Sequence[int] | NDArray[np.intp]) -> Fingerprints:
    """Some of them, in such a file too."""
    own = np.asarray(places, np.intp)
    return fingerprints.take(own, axis=0, out=empty_fingerprints(len(own)), mode="clip")


def likeness(first: Fingerprints, second: Fingerprints) -> NDArray[np.float32]:
    """For each pair, the correlation of fine detail after the best shift and scale: up to 1."""
    fixed, moving = first.astype(np.float32), second.astype(np.float32)
    placement = np.zeros((len(first), 4), np.float32)
    for sharp, soft, steps in ((2.5, 9.0, 5), (1.2, 4.0, 3)):
        band = _smoothing(sharp)[::2], _smoothing(soft)[::2]
        placement = _align(_detail(fixed, *band), _detail(moving, *band), placement, steps)
    band = _smoothing(0.7), _smoothing(1.6)
    still = _sample(_detail(fixed, *band), np.zeros_like(placement))
    moved = _sample(_detail(moving, *band), placement)
    scores: NDArray[np.float32] = (_unit(still) * _unit(moved)).sum(axis=(1, 2))
    return scores


def perceptual_hashes(fingerprints: Fingerprints) -> NDArray[np.uint8]:
    """Shape (films, 32): a SimHash of each film's fine detail, too short to redraw the film."""
    cells = len(_inner_positions(FINGERPRINT_SIZE)) ** 2
    # Stored hashes need the same planes for ever, which NumPy's generators do not promise.
    noise = hashlib.shake_128(b"pneumokit").digest(cells * HASH_BITS)
    planes = np.frombuffer(noise, np.uint8).reshape(cells, HASH_BITS) - np.float32(127.5)
    hashes = np.empty((len(fingerprints), HASH_BITS // 8), np.uint8)
    for start in range(0, len(fingerprints), 1024):
        images = fingerprints[start : start + 1024].astype(np.float32)
        detail = _detail(images, _smoothing(0.7), _smoothing(1.6))
        inner = _unit(_sample(detail, np.zeros((len(images), 4), np.float32)))
        hashes[start : start + 1024] = np.packbits(inner.reshape(-1, cells) @ planes > 0, axis=1)
    return hashes


def sampling_matrix(positions: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """Weights (..., positions, size) that interpolate a line at `positions`, given from -1 to 1."""
    pixels = ((positions + 1) * (size / 2) - 0.5).clip(0, size - 1)
    weights = pixels[..., None] - np.arange(size, dtype=np.float32)
    np.abs(weights, out=weights)
    np.subtract(1, weights, out=weights)
    return np.asarray(np.maximum(weights, 0, out=weights))


def _smoothing(sigma: float) -> NDArray[np.float32]:
    identity = np.eye(FINGERPRINT_SIZE, dtype=np.float32)
    matrix: NDArray[np.float32] = gaussian_filter1d(identity, sigma, axis=0, mode="nearest")
    return matrix


def _detail(images: Images, sharp: Images, soft: Images) -> Images:
    """A band of detail, with strong edges tamed so that labels and the outline do not decide."""
    band = sharp @ images @ sharp.T - soft @ images @ soft.T
    typical = np.abs(band).mean(axis=(1, 2), keepdims=True) + np.float32(1e-3)
    detail: Images = np.tanh(band / typical)
    return detail


def _inner_positions(size: int) -> NDArray[np.float32]:
    centres = (np.arange(size, dtype=np.float32) + 0.5) * np.float32(2 / size) - 1
    return np.asarray(centres[np.abs(centres) < 1 - 2 * _MARGIN])


def _sample(images: Images, placement: NDArray[np.float32]) -> Images:
    """Each image's inner part, under a stretch and a shift across, then the same down."""
    size = images.shape[-1]
    positions = _inner_positions(size)
    across = sampling_matrix(positions * (1 + placement[:, 0:1]) + placement[:, 1:2], size)
    down = sampling_matrix(positions * (1 + placement[:, 2:3]) + placement[:, 3:4], size)
    return down @ images @ across.transpose(0, 2, 1)


def _align(
    fixed: Images, moving: Images, placement: NDArray[np.float32], steps: int
) -> NDArray[np.float32]:
    """Gauss-Newton steps on the squared difference, as in Lucas and Kanade's method."""
    target = _sample(fixed, np.zeros_like(placement))
    positions = _inner_positions(_COARSE)
    down, across = np.gradient(target, 2 / _COARSE, axis=(1, 2))
    slopes = np.stack([across * positions, across, down * positions[:, None], down], axis=1)
    slopes = slopes.reshape(len(fixed), 4, -1)
    curvature = slopes @ slopes.transpose(0, 2, 1) + np.eye(4, dtype=np.float32)
    solver = np.linalg.inv(curvature) @ slopes
    for _ in range(steps):
        residual = (target - _sample(moving, placement)).reshape(len(fixed), -1, 1)
        placement = (placement + (solver @ residual)[..., 0]).clip(-0.3, 0.3)
    return placement


def _unit(images: Images) -> Images:
    centred = images - images.mean(axis=(1, 2), keepdims=True)
    unit: Images = centred / (np.linalg.norm(centred, axis=(1, 2), keepdims=True) + 1e-6)
    return unit
