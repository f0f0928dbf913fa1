"""A plan is dealt from shuffled decks, so that each card comes up before any comes up twice."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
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

    def deal(self, name: Hashable, cards: Sequence[Card], rarest: bool = False) -> Card:
        """The next card of a deck. `rarest` prefers the card that all decks have dealt least."""
        deck = self.decks[name]
        if not deck:
            deck += self.random.sample(cards, len(cards))
        card: Card = min(deck, key=self.dealt.__getitem__) if rarest else deck[0]
        deck.remove(card)
        self.dealt[card] += 1
        return card
