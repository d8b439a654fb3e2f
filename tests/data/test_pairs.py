import pytest

from qtorch.data import SentencePairs
from qtorch.data.sequences.pairs import parse_pairs


@pytest.mark.parametrize("form", ["{}", "{}.0", "train_{:03}"])
def test_a_leading_identifier_is_not_a_sentence(form):
    text = "".join(f"{form.format(k)}\tTengo {k}.\tI have {k}.\n" for k in range(5))
    with pytest.raises(ValueError, match="column 1 holds numbers or codes"):
        parse_pairs(text, "pairs.tsv")


def test_a_checkpoint_refuses_changed_pairs(tmp_path):
    def loaded(count, state=None):
        (tmp_path / "p.tsv").write_text("".join(f"a{k}\tb{k}\n" for k in range(count)))
        data = SentencePairs(str(tmp_path / "p.tsv"))
        if state:
            data.load_state_dict(state)
        data.setup()
        return data

    state = loaded(30).state_dict()
    assert loaded(30, state).state_dict() == state
    with pytest.raises(ValueError, match="has changed since training"):
        loaded(31, state)
    del state["digest"]  # as the first release stored it
    loaded(30).load_state_dict(state)
    with pytest.raises(ValueError, match="has changed since training"):
        loaded(40).load_state_dict(state)
