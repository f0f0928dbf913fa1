"""What a family of cases gives the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from backcheck.oracles.rounding.envelope import Answer, Envelope
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.dealing import ROUND

COSTLY = 2_000_000  # a case's `work`, about its number of products, past which it is slow
TINY = 1e-3  # an input below this is not ordinary


class Level(IntEnum):
    """How far a case's numbers go."""

    ORDINARY = 0  # every textbook formula is finite in the dtype
    LARGE = 1  # to `largest`, wherever each function, written stably, is right
    EXTREME = 2  # where only code that fuses its steps can be right


class Traits(NamedTuple):
    """What a case has, or what a fault cannot do without."""

    names: frozenset[str] = frozenset()  # such as its functions or settings
    sizes: Mapping[str, int] = {}

    def met_by(self, has: "Traits") -> bool:
        enough = all(n <= has.sizes.get(name, 0) for name, n in self.sizes.items())
        return enough and self.names <= has.names


class Symptom(NamedTuple):
    equation: str
    layer: int | None = None

    @property
    def kind(self) -> str:
        """What stays the same while a case shrinks: a hidden layer may become the output."""
        return "delta" if self.equation.endswith("_delta") else self.equation


class Recipe(Protocol):
    """All that is needed to make a case, at little cost."""

    @property
    def work(self) -> int: ...
    @property
    def level(self) -> Level: ...
    @property
    def traits(self) -> Traits: ...


class Declaration(Protocol):
    @property
    def given(self) -> dict[str, Any]: ...
    @property
    def precision(self) -> Precision: ...
    @property
    def largest(self) -> float: ...


D = TypeVar("D", bound=Declaration)
E = TypeVar("E", bound=Envelope)
Resize = Callable[[int], int]


class Family(ABC, Generic[D, E]):
    """The cases that one declaration allows. A case travels in its envelope."""

    format: ClassVar[int]  # of its files

    def __init__(self, declaration: D) -> None:
        self.declaration = declaration

    # Making cases

    @property
    def usual_cases(self) -> int:
        """Of a run for which no number is given."""
        return ROUND

    @property
    def overhead(self) -> int:
        """The work of judging a wrong answer, however small its case."""
        return 0

    @abstractmethod
    def plan(self, seed: int, extreme: bool = False) -> Iterator[Recipe]:
        """An endless run of recipes, of which the first 200 cover everything."""

    @abstractmethod
    def build(self, recipe: Any) -> E | None: ...

    @abstractmethod
    def like(
        self, case: Any, seed: tuple[int, ...], size: Resize = int, batch: Resize = int
    ) -> E | None:
        """A case of the same kind with other, ordinary numbers, and perhaps of other sizes."""

    @abstractmethod
    def clipped(
        self, case: Any, largest: float, floor: float = 0, ordinary: bool = False
    ) -> E | None:
        """The nearest case within `largest`, whose tiny inputs are raised to `floor`."""

    @abstractmethod
    def narrowed(
        self, sizes: Any = None, batch: Any = None, only: str | None = None
    ) -> "Family[D, E]":
        """Held to the user's real dimensions, or to one feature."""

    # Judging them

    @abstractmethod
    def objection(self, case: Any) -> str | None:
        """The key of the declaration that the case lies outside, if any."""

    @abstractmethod
    def envelope(self, case: Any, precision: Precision | None = None) -> E: ...

    def handed(self, case: Any) -> Any:
        """A candidate's own copy of the case, which it may keep or change."""
        return case.copy()

    def stored(self, envelope: E) -> Any:
        """The case, with all that it takes to work it through from its file."""
        return envelope.case

    @abstractmethod
    def read(self, case: Any, result: Any) -> Answer:
        """The parts of a `Result`. Raises `Broken`."""

    def selected(self, answer: Answer) -> Answer:
        """The parts that are judged. The candidate knows nothing of `narrowed`, and gives all."""
        return answer

    @abstractmethod
    def parse(self, case: Any, document: Mapping[str, Any], place: str) -> Answer:
        """The same for its JSON form. An unknown key is misuse."""

    @abstractmethod
    def write(self, answer: Answer) -> dict[str, Any]:
        """The JSON form."""

    def is_noise(self, trial: Any, ask: Callable[[Any], Answer]) -> bool:
        """Whether an answer outside its envelope may yet be rounding, and so no verdict."""
        return False

    @abstractmethod
    def symptoms(self, trial: Any) -> list[Symptom]:
        """What is wrong, leaving out whatever follows from something wrong before it."""

    @abstractmethod
    def exported(self, envelope: E) -> list[Any]:
        """The parts that a suite stores. None, if a gradient of zero would pass."""

    # Describing them

    @abstractmethod
    def traits(self, case: Any) -> Traits: ...

    @abstractmethod
    def extent(self, envelope: E) -> "Extent": ...

    @abstractmethod
    def coverage(self) -> Any:
        """A new `Coverage`."""

    @abstractmethod
    def diagnosis(self, examiner: Any) -> Any:
        """A new `Diagnosis`."""


class Extent(NamedTuple):
    smallest: float  # of the inputs that are not zero
    largest: float  # the least `largest` that holds the case
    large: bool  # whether any value is too large to be ordinary

    @property
    def tiny(self) -> bool:
        return self.smallest < TINY
