"""Start the executor that the options name."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from tokenloom.building.executors import local, ray
from tokenloom.building.executors.pool import Pool
from tokenloom.building.executors.work import Executor
from tokenloom.building.options import ExecutorOptions


def start_executor(
    options: ExecutorOptions, stack: ExitStack, warm_up: Callable[[Pool], None] = lambda _: None
) -> Executor:
    """`warm_up` may start local workers before their job is known."""
    if options.executor == "ray":
        ray.import_ray(options.ray_address)
        return partial(ray.run_on_ray, options.ray_address, options.workers)
    warm_up(pool := stack.enter_context(Pool()))
    return partial(local.run_locally, pool, options.workers)
