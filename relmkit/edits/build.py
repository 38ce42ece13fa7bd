"""From the arguments of `steer`, `ablate`, `project` and `patch` to a checked edit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from relmkit import checks
from relmkit.edits.interventions import Ablate, Patch, Project, Steer
from relmkit.edits.positions import Positions
from relmkit.errors import InputError
from relmkit.inputs import Integers, Where


class Site(NamedTuple):
    """Where an edit is made. `units` are those of the chosen heads, or None for all."""

    layer: int
    component: str
    positions: Positions
    units: np.ndarray | None
    width: int
    note: str

    @classmethod
    def of(
        cls,
        layer: int,
        component: str,
        positions: Where,
        width: int,
        heads: Integers | None,
        n_heads: int,
    ) -> "Site":
        if heads is None:
            return cls(layer, component, Positions.parse(positions), None, width, "")
        if component != "heads":
            raise InputError(f"heads are part of the component 'heads', not of {component!r}.")
        chosen = sorted(set(checks.integers(heads, "Each head", 0, n_heads - 1)))
        if not chosen:
            raise InputError("heads is empty. Give at least one head.")
        units = np.arange(width).reshape(n_heads, -1)[chosen].ravel()
        return cls(layer, component, Positions.parse(positions), units, width, f"on heads {chosen}")

    def narrow(self, values: np.ndarray) -> np.ndarray:
        """Values given at full width, for the units that are edited."""
        return values if self.units is None else values[..., self.units]


def home(direction: ArrayLike) -> str | None:
    """The component of a direction that means nothing in the residual, even if it is as wide."""
    each = direction if isinstance(direction, list | tuple) else [direction]
    found = {getattr(one, "component", None) for one in each}
    return next((name for name in ("heads", "neurons") if name in found), None)


def steer(site: Site, direction: ArrayLike, coef: ArrayLike) -> Steer:
    vector, coefs = _vectors(direction, "direction", site.width), checks.floats(coef, "coef")
    unmatched = vector.ndim == 2 and coefs.ndim == 1 and len(coefs) != len(vector)
    if coefs.ndim > 1 or not coefs.size or unmatched:
        raise InputError(f"coef has shape {coefs.shape}. Give a number, or one a prompt.")
    note = site.note
    if gap := getattr(direction, "gap", 0):
        doses = dict.fromkeys(f"{dose / gap:+.3g}" for dose in (coefs.min(), coefs.max()))
        note = f"by {' to '.join(doses)} gaps (a gap is coef={gap:.3g}) {note}"
    values = checks.floats(coefs[..., None] * site.narrow(vector), "coef * direction")
    return Steer(*site[:4], values, note)


def ablate(site: Site, units: Integers | None, value: ArrayLike) -> Ablate:
    if units is None and site.component == "residual":
        raise InputError("Say what to ablate: give units, heads or a component.")
    listed = range(site.width) if units is None else units
    chosen = np.array(checks.integers(listed, "Each unit", 0, site.width - 1), np.int64)
    values = checks.floats(value, "value")
    if values.ndim and values.shape != chosen.shape:
        raise InputError(
            f"value has shape {values.shape} for {len(chosen)} units. "
            "Give one number, or one for each unit."
        )
    if site.units is not None:
        inside = np.isin(chosen, site.units)
        if units is not None and not inside.all():
            raise InputError(
                f"Unit {chosen[~inside][0]} is not in those heads. Leave out units or heads."
            )
        chosen, values = chosen[inside], values[inside] if values.ndim else values
    return Ablate(site.layer, site.component, site.positions, chosen, values, site.note)


def project(site: Site, direction: ArrayLike, value: float | None) -> Project:
    vector = site.narrow(checks.vector(direction, "direction", site.width)).astype(float)
    if not vector.any():
        raise InputError("direction is the zero vector, so it has no coordinate to pin.")
    unit = vector / np.linalg.norm(vector)
    if value is None:
        if not hasattr(direction, "center"):
            raise InputError(
                "A bare vector has no center to pin to. Give value=, such as the mean "
                "coordinate of your prompts, or use a Direction from rk.direction()."
            )
        value = float(unit @ site.narrow(checks.vector(direction.center, "center", site.width)))
    return Project(*site[:4], checks.floats(unit, "unit"), site.note, checks.number(value, "value"))


def patch(site: Site, values: ArrayLike) -> Patch:
    return Patch(*site[:4], site.narrow(_vectors(values, "values", site.width)), site.note)


def _vectors(values: ArrayLike, name: str, width: int) -> np.ndarray:
    array = checks.floats(values, name)
    if array.ndim not in (1, 2) or array.shape[-1] != width:
        raise InputError(
            f"{name} has shape {array.shape}. Give one vector of length {width}, "
            "or a matrix with such a row for each prompt."
        )
    return array
