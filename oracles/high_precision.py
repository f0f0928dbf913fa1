"""The plain loops on numbers of 50 digits."""

from functools import cache

from backcheck.impl.maths import Scalars
from backcheck.impl.network.bridge import reference
from backcheck.impl.network.case import Case
from backcheck.impl.result import Result


@cache
def digits() -> Scalars:
    import mpmath  # slow to import, and a pass never needs it

    context = mpmath.MPContext()  # leaves the user's own precision alone
    context.dps = 50
    return Scalars(context, context.mpf)


def high_precision(case: Case) -> Result:
    return reference(case, digits())
