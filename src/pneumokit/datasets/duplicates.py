"""Finding copies of a film: resized, recompressed, mirrored, slightly cropped or re-contrasted."""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

from pneumokit.datasets.likeness import (
    FINGERPRINT_SIZE,
    Fingerprints,
    Images,
    likeness,
    perceptual_hashes,
    picked,
    sampling_matrix,
)
from pneumokit.parallel import in_order

Indexes = NDArray[np.intp]

SAME_FILM = 0.88  # Follow-up films of one patient reach about 0.87; most copies pass 0.92.
_MOST_BITS_APART = 40  # Of a perceptual hash: what a correlation of SAME_FILM gives on average.
_NEIGHBOURS = 3
_FREQUENCIES = 14
_DIMENSIONS = 64
_MOST_CELLS = 2**22  # Of the similarity matrix that each thread holds.


def copy_groups(fingerprints: Fingerprints) -> Indexes:
    """A group number for each film. Films share one only when they are copies."""
    first_seen: dict[int, int] = {}
    hashes = (hash(fingerprint.tobytes()) for fingerprint in fingerprints)
    originals = [first_seen.setdefault(h, i) for i, h in enumerate(hashes)]
    # Identical films go first, or they would crowd near copies out of each other's neighbours.
    distinct = np.array(list(first_seen.values()), np.intp)
    keys = [[original] for original in originals]
    for film, other in distinct[_copies(picked(fingerprints, distinct), None)].tolist():
        keys[film].append(other)
    return sharing_groups(keys)


def copied_from(fingerprints: Fingerprints, known: Fingerprints) -> NDArray[np.bool_]:
    """For each film, whether it is a copy of a `known` one."""
    return np.isin(np.arange(len(fingerprints)), _copies(fingerprints, known)[:, 0])


def hashed_in(fingerprints: Fingerprints, known: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """For each film, whether it or its mirror image has nearly one of the `known` hashes."""
    words = np.ascontiguousarray(known.view(np.uint64).T)
    found = np.zeros(len(fingerprints), bool)
    for films in (fingerprints, fingerprints[:, :, ::-1]):
        for place, own in enumerate(perceptual_hashes(films).view(np.uint64)):
            apart = np.bitwise_count(words ^ own[:, None]).sum(axis=0)
            found[place] |= (apart <= _MOST_BITS_APART).any()
    return found


def sharing_groups(keys: Sequence[Iterable[Hashable]]) -> Indexes:
    """A group number for each thing. Things that share any of their `keys` share a group."""
    first: dict[Hashable, int] = {}
    links = [(i, first.setdefault(key, i)) for i, own in enumerate(keys) for key in own]
    ends = np.array(links, np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), (len(keys), len(keys)))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def _copies(films: Fingerprints, known: Fingerprints | None) -> Indexes:
    """Pairs (film, known film) that are copies; without `known`, among the films themselves."""
    others = films if known is None else known
    if not len(films) or len(others) < (2 if known is None else 1):
        return np.empty((0, 2), np.intp)
    describe = _describer(others)
    # Each film stands twice: as it is, then mirrored.
    library = np.concatenate([describe(others), describe(others[:, :, ::-1])]).T.copy()

    block = int(np.clip(_MOST_CELLS // library.shape[1], 16, 128))

    def search(start: int) -> Indexes:
        own = np.arange(start, min(start + block, len(films)))
        rows = np.arange(len(own))
        similarity = describe(films[own]) @ library
        if known is None:
            similarity[rows, own] = similarity[rows, own + len(others)] = -np.inf
        pairs = []
        for _ in range(_NEIGHBOURS):
            nearest = similarity.argmax(axis=1)
            worth = np.flatnonzero(similarity[rows, nearest] > 0.3)
            similarity[rows, nearest] = -np.inf
            if len(worth):
                mirrored, other = np.divmod(nearest[worth], len(others))
                seen = others[other]
                seen = np.where(mirrored[:, None, None], seen[:, :, ::-1], seen)
                same = likeness(films[own[worth]], seen) >= SAME_FILM
                pairs.append(np.stack([own[worth][same], other[same]], axis=1))
        return np.concatenate([np.empty((0, 2), np.intp), *pairs])

    with threadpool_limits(1):
        return np.concatenate(list(in_order(search, range(0, len(films), block))))


def _describer(films: Fingerprints) -> Callable[[Fingerprints], Images]:
    """Learn short descriptors that differ between these films but hardly under cropping."""
    random = np.random.default_rng(0)
    sample = films[random.integers(len(films), size=1024)].astype(np.float32)
    spectra, altered = _spectra(sample), _spectra(_altered(sample, random))
    noise = np.cov((spectra - altered).T)
    noise += 0.02 * np.trace(noise) / len(noise) * np.eye(len(noise)) + 1e-9 * np.eye(len(noise))
    whitening = np.linalg.inv(np.linalg.cholesky(noise)).T
    both = np.concatenate([spectra, altered])
    # A handful of films are no guide to the average film.
    centre = both.mean(axis=0) * np.float32(len(films) / (len(films) + 10))
    axes = np.linalg.eigh(np.cov((both @ whitening).T))[1][:, -_DIMENSIONS:]
    projection = (whitening @ axes).astype(np.float32)

    def describe(fingerprints: Fingerprints) -> Images:
        blocks = np.array_split(fingerprints, -(-len(fingerprints) // 1024))
        spectra = (_spectra(block.astype(np.float32)) for block in blocks)
        points = np.concatenate([(own - centre) @ projection for own in spectra])
        unit: Images = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9)
        return unit

    return describe


def _spectra(images: Images) -> Images:
    basis = dct(np.eye(FINGERPRINT_SIZE, dtype=np.float32), axis=0, norm="ortho")[:_FREQUENCIES]
    spectra = (basis @ images @ basis.T).reshape(len(images), -1)[:, 1:]
    unit: Images = spectra / (np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-6)
    return unit


def _altered(images: Images, random: np.random.Generator) -> Images:
    def crop() -> Images:
        start, end = random.uniform(0, 0.16, (2, len(images)))
        positions = np.linspace(start - 1, 1 - end, FINGERPRINT_SIZE, axis=1, dtype=np.float32)
        return sampling_matrix(positions, FINGERPRINT_SIZE)

    gamma = np.exp(random.uniform(-0.5, 0.5, (len(images), 1, 1))).astype(np.float32)
    return np.asarray(crop() @ (images / 255) ** gamma @ crop().transpose(0, 2, 1), np.float32)
