"""Finding the penalty with the lowest out-of-fold loss."""

from collections.abc import Callable, Sequence

import numpy as np

from relmkit.stats.ridge import PENALTIES

STRIDE = 5  # a factor of ten
EASY = 5  # The powers down to 1 take a step or two, so they go together.
# A loss so many times the best comes from fitting noise, and a smaller penalty does not undo that.
HOPELESS = 2
LEVEL = 1.01  # Where the curve is this near its lowest, a dip could hide between two powers.
Losses = Callable[[Sequence[int]], np.ndarray]  # at the penalties with these numbers


def try_all(losses: Losses, at_once: int = EASY) -> tuple[int, float]:
    """The best penalty's number, and its loss."""
    numbers = range(len(PENALTIES))
    every = np.concatenate([losses(numbers[at : at + at_once]) for at in numbers[::at_once]])
    return int(every.argmin()), float(every.min())


def search(rough: Losses, close: Losses) -> tuple[int, float]:
    """The same from about a quarter of the fits.

    A factor of ten changes the loss smoothly, but the whole curve can have two dips: a faint
    direction starts to count only at a small penalty. So look roughly at every power of ten, and
    then walk to the bottom of every dip.
    """
    powers = range(0, len(PENALTIES), STRIDE)
    scouted = list(rough(powers[:EASY]))
    while len(scouted) < len(powers) and scouted[-1] <= HOPELESS * min(scouted):
        scouted.extend(rough([powers[len(scouted)]]))
    known: dict[int, float] = {}
    level = [powers[i] for i in range(EASY, len(scouted)) if scouted[i] < LEVEL * min(scouted)]
    dips = _dips(scouted)
    for at in dips + [at for at in level if all(abs(at - dip) >= STRIDE for dip in dips)]:
        while True:
            near = range(max(at - 1, 0), min(at + 2, len(PENALTIES)))
            if new := [number for number in near if number not in known]:
                known.update(zip(new, close(new), strict=True))
            if (lowest := min(near, key=known.__getitem__)) == at:
                break
            at = lowest
    best = min(sorted(known), key=known.__getitem__)
    return best, float(known[best])


def _dips(scouted: list[float]) -> list[int]:
    """About where the curve bottoms out, by a parabola through each low point's neighbours."""
    found, padded = [], [np.inf, *scouted, np.inf]
    for i, (before, here, after) in enumerate(zip(padded, scouted, padded[2:], strict=False)):
        if before > here <= after:
            bend = before - 2 * here + after
            aside = (before - after) / (2 * bend) if np.isfinite(bend) else 0
            found.append(round(STRIDE * (i + aside)))
    return found
