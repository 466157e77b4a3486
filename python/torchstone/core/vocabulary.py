"""The closed sets of words that options, profiles and results share. Importing this loads no torch."""

from enum import StrEnum

#: The facts about the host and its device that a profile's environments can name.
FACTS = (
    "torch", "blas", "cpu_capability", "cpu_amx", "cpu_vendor", "cpu", "machine", "system", "libc",
    "python", "numpy", "scipy", "device_name", "driver", "capability",
)  # fmt: skip
#: Joins the values of a fact in which merged shards differ.
BETWEEN_FACTS = " | "


class Level(StrEnum):
    """Each level runs the cases of those before it, and more."""

    SMOKE = "smoke"
    STANDARD = "standard"
    FULL = "full"

    def includes(self, other: "Level") -> bool:
        return _LEVELS[other] <= _LEVELS[self]


_LEVELS = {level: rank for rank, level in enumerate(Level)}


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    WAIVED = "waived"
    UNCLAIMED = "unclaimed"
    UNVERIFIED = "unverified"

    @property
    def fails_run(self) -> bool:
        return self in (Outcome.FAILED, Outcome.CRASHED, Outcome.TIMEOUT)


class OracleKind(StrEnum):
    """Where expected values came from, strongest first."""

    INDEPENDENT = "independent"
    WIDER = "wider"
    RELATION = "relation"
    CPU = "cpu"


class Capability(StrEnum):
    """What a profile can disclaim."""

    VIEWS = "views"
    LAZY_VIEWS = "lazy_views"
    MEMORY_FORMAT = "memory_format"
    INPLACE = "inplace"
    OUT = "out"
    ERROR_CHECKS = "error_checks"
    INDEX_CHECKS = "index_checks"
    BACKWARD = "backward"
    DOUBLE_BACKWARD = "double_backward"
    FORWARD_AD = "forward_ad"
    RANDOM = "random"
    RANDOM_STATE = "random_state"
    ACCELERATOR_API = "accelerator_api"
    SEVERAL_DEVICES = "several_devices"
    STREAMS = "streams"
    PINNED_MEMORY = "pinned_memory"
    THREADS = "threads"
    MEMORY_STATS = "memory_stats"
    SERIALIZATION = "serialization"
    AUTOCAST = "autocast"
    DLPACK = "dlpack"
    DETERMINISM = "determinism"
    MODULES = "modules"
    OPTIMIZERS = "optimizers"
    FUSED_OPTIMIZERS = "fused_optimizers"
    GRADIENT_SCALING = "gradient_scaling"
    FUNCTION_TRANSFORMS = "function_transforms"
    SPARSE = "sparse"
    NESTED = "nested"
    QUANTIZED = "quantized"
    FLOAT8 = "float8"
    COMPILE = "compile"
    COMPILER = "compiler"
    DYNAMIC_SHAPES = "dynamic_shapes"
    CUSTOM_OPERATORS = "custom_operators"
    WORKLOADS = "workloads"
    COLLECTIVES = "collectives"


class Hardware(StrEnum):
    """PyTorch's classification of tests by the hardware that they are about."""

    GENERIC = "GENERIC"
    ACCELERATOR = "ACCELERATOR"
    CPU = "CPU"
    CUDA = "CUDA"
    MPS = "MPS"
    XPU = "XPU"


class Symptom(StrEnum):
    """How a subcase went wrong. A waiver names the symptoms that it expects."""

    VALUE = "value"  #: a finite result outside the budget
    NAN = "nan"  #: NaN where none belongs
    INF = "inf"  #: an infinity where none, or the other one, belongs
    FINITE = "finite"  #: a finite result where NaN or an infinity belongs
    ZERO_SIGN = "zero-sign"
    PROPERTY = "property"  #: a result that is not unique lacks its defining property
    DTYPE = "dtype"
    SHAPE = "shape"
    DEVICE = "device"
    STRIDES = "strides"
    ALIASING = "aliasing"
    STRUCTURE = "structure"  #: the wrong number or kind of results
    RAISED = "raised"
    NOT_RAISED = "not-raised"
    INPUT_CHANGED = "input-changed"
    OUTSIDE_VIEW = "outside-view"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    CPU_FALLBACK = "cpu-fallback"
    PROCESS_STATE = "process-state"  #: a kernel left a setting of the process changed, such as grad mode
    # No waiver can expect these three.
    TAMPERING = "tampering"
    STALE_WAIVER = "stale-waiver"
    SUITE_ERROR = "suite-error"
