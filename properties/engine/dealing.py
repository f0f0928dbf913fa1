"""A plan is dealt from shuffled decks, so that each card comes up before any comes up twice."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

Card = TypeVar("Card", bound=Hashable)

ROUND = 200  # cases, within which a plan covers everything
# Vector code changes its path at these sizes.
EDGES = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257, 260)


class Dealer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.decks: dict[Hashable, list[Any]] = defaultdict(list)
        self.dealt: Counter[Hashable] = Counter()

    def deal(
        self,
        name: Hashable,
        cards: Sequence[Card],
        rarest: bool = False,
        gain: Callable[[Card], int] | None = None,
    ) -> Card:
        """The next card of a deck, or the one that all have dealt least, or of most `gain`."""
        deck = self.decks[name]
        if not deck:
            deck += self.random.sample(cards, len(cards))
        card: Card = min(deck, key=self.dealt.__getitem__) if rarest else deck[0]
        if gain:
            card = max(dict.fromkeys(deck), key=gain)
        deck.remove(card)
        self.dealt[card] += 1
        return card
