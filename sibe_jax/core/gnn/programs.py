"""Compiles functions that may call a user's code, so that no program is stale or compiled twice.

`jax.jit` knows a function by its identity. It would miss a changed global or closure, and would compile
again for an equal function that was made anew. Here a program is known by what it computes.
"""

import collections
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax

from sibe_jax.parallel.machine import compiled_to_fit
from sibe_jax.parallel.mesh import accelerated

_PROGRAMS_KEPT = 32
# What a program's text names without spelling out: Python callbacks, and constants that JAX passes in.
_UNSEEN = ("callback", "jax.const")
_programs: collections.OrderedDict[tuple, jax.stages.Compiled] = collections.OrderedDict()
_lock = threading.Lock()
_jitted = functools.cache(jax.jit)
_fitting = functools.partial(
    compiled_to_fit, work="SiBeGNN", remedy="take fewer messages, or lower gnn.hidden_size or gnn.depth"
)


def compiled(function: Callable, *arguments: Any, own_code: bool) -> Callable:
    """Returns `function` compiled for arguments like these. With `own_code`, it is traced afresh."""
    if not own_code:
        if accelerated():
            # The call finds this compilation again.
            _fitting(_jitted(function).lower(*arguments))
        return _jitted(function)
    leaves, structure = jax.tree.flatten(arguments)
    of_results: Any = None

    def flat(*leaves: Any) -> list:
        nonlocal of_results
        results, of_results = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        return results

    traced = jax.make_jaxpr(flat)(*leaves)
    # Arrays that the code closes over become arguments, so the text says all that the program is.
    constants, values = traced.consts, [*traced.consts, *leaves]

    def run(*values: Any) -> list:
        return jax.core.eval_jaxpr(traced.jaxpr, values[: len(constants)], *values[len(constants) :])

    run.__name__ = function.__name__
    # Two programs that each dropped a different argument could have the same text.
    lowered = jax.jit(run, keep_unused=True).lower(*values)
    program = _compile(lowered, tuple(getattr(value, "sharding", None) for value in values))
    return lambda *arguments: jax.tree.unflatten(of_results, program(*constants, *jax.tree.leaves(arguments)))


def _compile(lowered: jax.stages.Lowered, shardings: tuple) -> jax.stages.Compiled:
    text = lowered.as_text()
    if any(mark in text for mark in _UNSEEN):
        return _fitting(lowered)
    key = hashlib.sha256(text.encode()).digest(), shardings
    with _lock:
        _programs[key] = _programs.pop(key) if key in _programs else _fitting(lowered)
        if len(_programs) > _PROGRAMS_KEPT:
            _programs.popitem(last=False)
        return _programs[key]
