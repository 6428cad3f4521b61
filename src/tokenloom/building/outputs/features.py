"""The output for code with BenchPress's features: tokens, and a vector for each document."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenloom.building.options import BuildOptions
from tokenloom.building.outputs.base import Processed
from tokenloom.building.outputs.text import TextOutput
from tokenloom.cleaning.cleaner import language_of, require_language
from tokenloom.cleaning.code import compiler
from tokenloom.cleaning.code.features import SPACES, FeatureExtractor
from tokenloom.core.arrays import Mask
from tokenloom.core.errors import one_of
from tokenloom.core.records import Reject, Texts
from tokenloom.core.spelling import option
from tokenloom.store.manifest import COLUMNS, ColumnInfo


def chosen_features(options: BuildOptions) -> FeatureExtractor:
    names = {one_of(option("features"), name, SPACES) for name in options.features}
    language = require_language(language_of(options.language, options.include), option("features"))
    compiler.find_tool("clang")
    return FeatureExtractor(tuple(name for name in SPACES if name in names), language)


@dataclass(frozen=True)
class FeatureOutput(TextOutput):
    features: FeatureExtractor

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        width = sum(map(len, self.features.names.values()))
        return {"features": msgspec.structs.replace(COLUMNS["features"], width=width)}

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"features": self.features.names}

    @property
    def libraries(self) -> dict[str, str]:
        return super().libraries | self.features.libraries

    @property
    def speed(self) -> float:
        return 10e3

    @property
    def language(self) -> str:
        return self.features.language

    def _document_columns(
        self, texts: Texts, keep: Mask, done: Processed
    ) -> dict[str, NDArray[Any]]:
        vectors = np.zeros((len(texts), self.columns["features"].width), np.float32)
        for i in np.flatnonzero(keep).tolist():
            try:
                vectors[i] = self.features(texts.string(i))
            except Reject as rejection:
                keep[i] = False
                done.counts.dropped[rejection.reason] += 1
        return {"features": vectors}
