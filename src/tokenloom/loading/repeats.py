"""How often a mix repeats each source: the limit `max_epochs`, and the warning without it."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError, quoted
from tokenloom.loading.phase import Phase

MANY_EPOCHS = 10
_ROUNDING = 1e-9
_LAST_STEP = 1 << 40


class Repeats:
    def __init__(
        self, phases: Sequence[Phase], names: Sequence[str], limits: Mapping[str, float]
    ) -> None:
        self._phases, self._names = phases, names
        self._limits = np.array([limits.get(name, np.inf) for name in names])

    def epochs_before(self, step: int) -> NDArray[np.float64]:
        """Count the epochs that each source has gone through. Skipped rows count too."""
        epochs = np.zeros(len(self._names))
        for phase in (phase for phase in self._phases if phase.first < step):
            rows = phase.planned(min(step, phase.stop or step))
            for source in np.flatnonzero(rows * (phase.rows.counts > 0)).tolist():
                epochs[source] = phase.sampler.epochs_after(
                    source, int(rows[source]), epochs[source]
                )
        return epochs

    def first_step_beyond(self, stop: int | None) -> int | None:
        """Return the first step before `stop` that takes a source past its limit."""
        if np.isinf(self._limits).all():
            return None

        def is_beyond(step: int) -> bool:
            return bool((self.epochs_before(step + 1) > self._limits + _ROUNDING).any())

        steps = range(_LAST_STEP if stop is None else stop)
        return bisect_left(steps, True, key=is_beyond) if steps and is_beyond(steps[-1]) else None

    def refusal(self, beyond: int, stop: int | None) -> UsageError:
        source = int(np.argmax(self.epochs_before(beyond + 1) - self._limits))
        name, limit = quoted([self._names[source]]), self._limits[source]
        total = f" By step {stop:,} it has {self.epochs_before(stop)[source]:,.3g}." if stop else ""
        return UsageError(
            f"Step {beyond:,} would take {name} past max_epochs={limit:g}.{total} Lower its "
            f"weight, add data, pass steps={beyond}, or raise max_epochs."
        )

    def warning(self, stop: int) -> str | None:
        """Name the sources without a limit that are repeated very often."""
        found = zip(self._names, self.epochs_before(stop), self._limits, strict=True)
        often = [
            f"{quoted([name])} {epochs:,.{0 if epochs >= 100 else 1}f} times"
            for name, epochs, limit in found
            if epochs > MANY_EPOCHS + _ROUNDING and np.isinf(limit)
        ]
        return (
            f"In {stop:,} steps, the mix repeats {' and '.join(often)}. A model learns such data "
            "by heart. Lower the weight, or give the mix a max_epochs to say how often is meant."
            if often
            else None
        )
