from random import Random

import pytest

from howdah.namenode.blockmanager.blocks_map import BlockTable


@pytest.mark.parametrize("seed", range(10))
def test_block_table_matches_dict(seed, monkeypatch):
    monkeypatch.setattr("howdah.namenode.blockmanager.blocks_map.BUCKET_COUNT", 2)
    random, table, model = Random(seed), BlockTable(), {}
    # Rotations of one pattern, so that many ids also match across two adjacent ids.
    ids = [(b"a" * ones + b"b" * (16 - ones)) * 2 for ones in range(1, 5)]
    ids = [doubled[offset : offset + 16] for doubled in ids for offset in range(16)]
    for _ in range(300):
        block = random.choice(ids)
        match random.randrange(5):
            case 0:
                assert table.pop(block) == model.pop(block, None)
            case 1:
                assert table.update([block], lambda n: n + 1) == [block] * (block not in model)
                model.update({block: model[block] + 1} if block in model else {})
            case 2:
                table.replace_values({1: 2, 2: 0})
                model = {key: {1: 2, 2: 0}.get(value, value) for key, value in model.items()}
            case _ if block not in model:
                model[block] = random.randrange(3)
                table.add(block, model[block])
        assert [table.get(key) for key in ids] == [model.get(key) for key in ids]
        assert sorted(table.find_blocks({0, 1})) == sorted(k for k, n in model.items() if n < 2)


@pytest.mark.parametrize("block_id", [b"", b"a", b"a" * 15, b"a" * 16 + b"b"])
def test_id_of_wrong_length_is_absent(block_id, monkeypatch):
    monkeypatch.setattr("howdah.namenode.blockmanager.blocks_map.BUCKET_COUNT", 1)
    table = BlockTable()
    table.add(b"a" * 16, 1)
    table.add(b"b" * 16, 2)
    assert table.get(block_id) is None
