"""A pytest plugin that checks every annotation in slant at run time, tensor shapes included.

jaxtyping's import hook would wrap each function, to match the axes of its arguments. That is slow,
so a function that names no axis goes straight to beartype.
"""

import dataclasses
import functools
import inspect
from typing import ForwardRef, get_args

import jaxtyping
from beartype import BeartypeConf, beartype

check = beartype(conf=BeartypeConf(is_pep484_tower=True, violation_type=TypeError))
with_axes = jaxtyping.jaxtyped(typechecker=check)


def without_axes(function):
    checked = check(function)

    @functools.wraps(function)
    def call(*args, **keywords):
        __tracebackhide__ = True
        return (function if jaxtyping.config.jaxtyping_disable else checked)(*args, **keywords)

    return call


def may_name_axes(hint):
    if isinstance(hint, str | ForwardRef | type(jaxtyping.AbstractArray)):
        return True
    return any(map(may_name_axes, hint if isinstance(hint, list) else get_args(hint)))


def decorate(thing):
    if not inspect.isclass(thing):
        hints = list(thing.__annotations__.values())
        return with_axes(thing) if may_name_axes(hints) else without_axes(thing)
    if dataclasses.is_dataclass(thing) and "__init__" in vars(thing):
        thing.__init__ = decorate(thing.__init__)
    return thing


jaxtyping.jaxtyped = lambda typechecker: decorate
jaxtyping.install_import_hook("slant", None)
