"""The candidate of the format 2 samples. Its loops give the same bits on any machine."""

import backcheck
from backcheck.impl.operations.case import loops

exact = backcheck.candidate(
    operation="embedding",
    axes={"...": 1, "v": [1, 3], "d": [1, 2]},
    settings={"padding_index": [None, 0]},
    adds=True,
)(loops)
