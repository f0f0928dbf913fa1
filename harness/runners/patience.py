"""How long a call may take."""

from backcheck.impl.reading.misuse import real

USUAL, COMPILING = 30.0, 300.0  # seconds


class Patience:
    """A timeout that the user gives holds for every call. The default allows for compiling."""

    def __init__(self, given: float | None, compiles: bool = False) -> None:
        self.given = None if given is None else min(real(given, "timeout", 1e-3), 1e7)
        self.usual = self.given or USUAL
        self.compiles = compiles  # at any call, and not at the first alone
        self.called = self.hung = False

    def to_start(self, least: float) -> float:
        return max(self.given or COMPILING, least)

    def for_next_call(self) -> float:
        may_compile = (self.compiles or not self.called) and not self.hung
        self.called = True
        return self.given or (COMPILING if may_compile else USUAL)
