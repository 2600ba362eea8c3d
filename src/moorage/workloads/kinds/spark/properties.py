"""Spark's properties, as the operator submits them: a field of the application beats `sparkConf`."""

import re
from reprlib import repr as shown

from moorage.api.quantity import parse_quantity
from moorage.api.spark import DRIVER, EXECUTOR, SparkSpec
from moorage.workloads.errors import FieldError

MEBIBYTE = 2**20
_SIZE = re.compile(r"([0-9]{1,18})(b|[kmgtp]b?)?")
_DECIMAL = re.compile(r"[0-9]{1,9}\.?[0-9]*|\.[0-9]+")
_FIELDS_OF_A_ROLE = {
    "cores": "spark.{}.cores",
    "coreRequest": "spark.kubernetes.{}.request.cores",
    "coreLimit": "spark.kubernetes.{}.limit.cores",
    "memory": "spark.{}.memory",
    "memoryOverhead": "spark.{}.memoryOverhead",
    "image": "spark.kubernetes.{}.container.image",
}


class Properties:
    """Each reader takes the first of its keys that is set, and raises FieldError with the field that set it."""

    def __init__(self, spec: SparkSpec, path: str = "spec") -> None:
        self._given = {key: (value, f"{path}.sparkConf[{key}]") for key, value in spec.spark_conf.items()}
        dynamic = spec.dynamic_allocation

        def put(key: str, value: object, field: str) -> None:
            if value not in (None, ""):
                self._given[key] = str(value), f"{path}.{field}"

        # Only this field is submitted before `sparkConf`.
        if "spark.kubernetes.memoryOverheadFactor" not in self._given:
            put("spark.kubernetes.memoryOverheadFactor", spec.memory_overhead_factor, "memoryOverheadFactor")
        for role, pod in ((DRIVER, spec.driver), (EXECUTOR, spec.executor)):
            values = (
                pod.cores,
                pod.core_request,
                pod.core_limit,
                pod.memory,
                pod.memory_overhead,
                pod.image or spec.image,
            )
            for (field, key), value in zip(_FIELDS_OF_A_ROLE.items(), values, strict=True):
                put(key.format(role), value, f"{role}.{field}")
        put("spark.kubernetes.driver.pod.name", spec.driver.pod_name, "driver.podName")
        put("spark.executor.instances", spec.executor.instances, "executor.instances")
        if dynamic.enabled:
            put("spark.dynamicAllocation.enabled", "true", "dynamicAllocation.enabled")
            put(
                "spark.dynamicAllocation.initialExecutors",
                dynamic.initial_executors,
                "dynamicAllocation.initialExecutors",
            )
            put("spark.dynamicAllocation.minExecutors", dynamic.min_executors, "dynamicAllocation.minExecutors")
        elif "spark.executor.instances" not in self._given:
            put("spark.executor.instances", 1, "executor.instances")

    def text(self, *keys: str) -> str:
        return self._first(keys)[0]

    def is_on(self, key: str) -> bool:
        return self.text(key).lower() == "true"

    def under(self, prefix: str) -> dict[str, str]:
        return {key.removeprefix(prefix): value for key, (value, _) in self._given.items() if key.startswith(prefix)}

    def count(self, *keys: str) -> int:
        text, field = self._first(keys)
        if not re.fullmatch("[0-9]{0,10}", text):
            raise FieldError(field, f"{shown(text)} is not a count")
        return int(text or 0)

    def factor(self, *keys: str) -> float | None:
        text, field = self._first(keys)
        if text and not _DECIMAL.fullmatch(text):
            raise FieldError(field, f"{shown(text)} is not a number such as 0.1")
        return float(text) if text else None

    def quantity(self, *keys: str) -> int | None:
        text, field = self._first(keys)
        try:
            return parse_quantity(text) if text else None
        except ValueError as error:
            raise FieldError(field, str(error)) from None

    def mebibytes(self, key: str, default: int = 0, *, bare_unit: int = MEBIBYTE) -> int:
        text, field = self._first((key,))
        return size(text, field, bare_unit) // MEBIBYTE if text else default

    def _first(self, keys: tuple[str, ...]) -> tuple[str, str]:
        text, field = next((self._given[key] for key in keys if key in self._given), ("", ""))
        return text.strip(), field


def size(text: str, field: str, bare_unit: int = MEBIBYTE) -> int:
    """In bytes, of a size as Java writes it."""
    if (match := _SIZE.fullmatch(text.lower())) is None:
        raise FieldError(field, f"{shown(text)} is not a size as Spark writes them, such as 512m or 4g")
    return int(match[1]) * (1 << 10 * "bkmgtp".index(match[2][0]) if match[2] else bare_unit)
