"""The paper's tables and figures, and the benchmarks."""

from mgtl_tf import runtime

runtime.tune_process()
