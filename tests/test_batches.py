import numpy as np
import pytest

from slant.run.packing import MAX_PADDING, distinct, pack, pad, tails
from slant.values.spans import Span


def random_sequences(seed):
    rng = np.random.default_rng(seed)
    return [tuple(rng.integers(3, size=rng.integers(1, 30)).tolist()) for _ in range(150)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("budget", "width"), [(1, 30), (100, 40), (1024, 1024)])
def test_each_token_sees_exactly_its_own_prefix(seed, budget, width):
    sequences = random_sequences(seed)
    for batches in pack(sequences, budget, width), pad(sequences, budget):
        assert sorted(number for batch in batches for number in batch.paths) == list(range(150))
        for batch in batches:
            rows, columns = batch.tokens.shape
            assert columns <= width
            assert rows == 1 or rows * columns <= budget
            visible = batch.visible().reshape(-1, columns)
            for number, path in batch.paths.items():
                assert tuple(batch.tokens.flatten()[path].tolist()) == sequences[number]
                assert batch.positions.flatten()[path].tolist() == list(range(len(path)))
                seen = [visible[slot].nonzero()[:, 0].tolist() for slot in path]
                assert seen == [
                    [slot % columns for slot in path[: i + 1]] for i in range(len(path))
                ]


def test_a_shared_token_is_run_once():
    (batch,) = pack([(1, 2, 3, 5), (1, 2), (1, 2, 3, 4), (1, 2, 3, 4)], 64, 64)
    assert batch.tokens.tolist() == [[1, 2, 3, 4, 5]]


def test_a_long_shared_prefix_is_not_repeated_for_every_ending():
    sequences = [(*range(300), *[1000 + i] * 20) for i in range(40)]
    slots = sum(batch.tokens.numel() for batch in pack(sequences, 1024, 4096))
    assert slots == 300 + 40 * 20


def test_a_tail_sees_its_own_context_in_the_shared_past():
    spans = [Span(ids, len(ids) // 2) for ids in random_sequences(0) if len(ids) > 1][:30]
    batch = tails(spans)
    tokens = [*batch.past.tokens[0].tolist(), *batch.tokens[0].tolist()]
    assert batch.past.tokens.numel() < sum(span.first for span in spans)
    for number, span in enumerate(spans):
        for at, slot in list(enumerate(batch.paths[number]))[span.first :]:
            seen = batch.visible()[0, slot].nonzero()[:, 0]
            assert tuple(tokens[key] for key in seen) == span.ids[: at + 1]
            assert batch.positions[0, slot] == at


def test_a_masked_models_short_rows_are_not_padded_to_its_long_ones():
    rows = [(n,) * size for n, size in enumerate([12] * 50 + [34] * 12)]
    batches = distinct([*rows, rows[0]], 2048, slice(None))
    assert sum(batch.tokens.numel() for batch in batches) <= 1008 + MAX_PADDING
    assert sorted(n for batch in batches for n in batch.paths) == list(range(63))
