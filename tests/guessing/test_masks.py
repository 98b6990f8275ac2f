import random

import pytest

from prober.evidence.bets import block_ends
from prober.guessing.columns import encode
from prober.guessing.masks import mask_reason

rng = random.Random(0)
SEASON = [rng.randrange(1000) for _ in range(12)]
RAMPS = [
    f"{start + step * n / 10:.1f}"
    for start in rng.sample(range(999), 30)
    for step in [rng.choice([-3, 3])]
    for n in range(10)
]


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([f"p{n}" for n in range(300)], "100% of its changes go up"),
        ([-n for n in range(300)], "100% of its changes go down"),
        (SEASON * 25, "copying from 12 rows back gets 96% of it right"),
        (RAMPS, "repeating the last step gets 80% of it right"),
        ([rng.random() for _ in range(300)], None),
        ([rng.random() < 0.9 for _ in range(300)], None),
    ],
)
def test_a_column_is_masked_only_if_order_gives_it_away(cells, reason):
    assert mask_reason(encode([str(cell) for cell in cells]), block_ends(300)) == reason
