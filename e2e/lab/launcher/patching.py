"""Decorators that put a function in the place of the method of the same name."""

import functools


def replace(cls):
    def install(function):
        getattr(cls, function.__name__)  # fails if a newer moto has renamed it
        setattr(cls, function.__name__, function)

    return install


def wrap(cls):
    """Like replace, and passes the original method as the first argument."""

    def install(function):
        original = getattr(cls, function.__name__)

        @functools.wraps(original)
        def method(*args, **kwargs):
            return function(original, *args, **kwargs)

        setattr(cls, function.__name__, method)

    return install
