"""The base of packings, objectives and the other objects that a state records field by field."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tokenloom.core.errors import UsageError, quoted


class LoaderSetting:
    """Subclasses are public, frozen dataclasses. Members that are not options start with `_`.

    A new field needs a default that gives the same batches as before. Old states then still load.
    This class is no dataclass itself, so that users can write their objectives as they like.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _name: ClassVar[str]
    _unsaved: ClassVar[tuple[str, ...]] = ()
    """Fields that the state records elsewhere."""
    _saved_if_set: ClassVar[tuple[str, ...]] = ()
    """Fields that are left out at their defaults, so that releases without them read the state."""

    def _saved(self) -> str | dict[str, Any]:
        fields = json.loads(json.dumps(dataclasses.asdict(self)))
        unset = [k for k in self._saved_if_set if fields[k] == self.__dataclass_fields__[k].default]
        left_out = {*self._unsaved, *unset}
        return {"name": self._name} | {k: v for k, v in fields.items() if k not in left_out}

    def _completed(self, saved: Mapping[str, Any]) -> object:
        """Return what was saved of this class as it would be saved today, with any new fields."""
        return self._restored(saved)._saved()

    @classmethod
    def _restored(cls, saved: Mapping[str, object], **unsaved: object) -> Self:
        """Invert `_saved`. A field that `saved` lacks gets its default."""
        fields = {name: value for name, value in saved.items() if name != "name"}
        known = {field.name for field in dataclasses.fields(cls)} - set(cls._unsaved)
        if unknown := sorted(fields.keys() - known):
            raise UsageError(
                f"The state sets {quoted(unknown)} on {cls.__name__}, which has no such option in "
                "this tokenloom. Upgrade tokenloom."
            )
        return cls(**fields, **unsaved)
