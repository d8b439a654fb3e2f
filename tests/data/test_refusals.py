"""A refusal lists all problems, and the overrides that it prints work as they are typed."""

import re
import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from tests.data.test_table import CLEAN, TEXT, loaded, saved


def refusal(path, **options):
    with pytest.raises(ValueError, match="cannot be used") as caught:
        loaded(path, **options)
    return str(caught.value)


def as_options(typed):
    """What the shell, Hydra and OmegaConf make of an override."""
    (word,) = shlex.split(typed)
    override = OverridesParser.create().parse_override(word)
    config = OmegaConf.create({override.key_or_group.removeprefix("data."): override.value()})
    return OmegaConf.to_container(config, resolve=True)


def offered(message):
    return [as_options(typed) for typed in re.findall(r", add ('data\..*)", message)]


ODD_TEXTS = ["true", "inf", "a b", "${oc.env:HOME}", r"C:\x", "x\\", r"a\"b", "'it'", "é[0]", "=A1"]


@pytest.mark.parametrize("text", ODD_TEXTS)
def test_overrides_survive_odd_names_and_cells(tmp_path, text):
    frame = CLEAN.assign(**{text: [1, 2, 3] * 9 + [text, "ask", "1e999"]})
    path = saved(tmp_path, frame.to_csv(index=False))
    drop, categorical, missing = offered(refusal(path))
    assert text not in loaded(path, **drop).schema["features"]
    assert text in loaded(path, **categorical).schema["features"][text]
    assert loaded(path, **missing).schema["features"][text] is None


def test_only_overrides_that_help_are_offered(tmp_path):
    path = saved(tmp_path, CLEAN.assign(price=CLEAN.price.map("${}".format)).to_csv(index=False))
    assert offered(refusal(path)) == [{"drop": ["price"]}]


def test_the_decimal_overrides_work(tmp_path):
    path = saved(tmp_path, "a;label\n" + "1.250;x\n1.250;y\n" * 9)
    choices = re.search(r"set (\S+) or (\S+)", refusal(path)).groups()
    assert [loaded(path, **as_options(typed)).schema["mean"] for typed in choices] == [
        [1.25],
        [1250],
    ]


def test_faults_of_names_rows_and_cells_come_together(tmp_path):
    frame = CLEAN.assign(extra=1, spare=2).astype(object)
    frame.loc[3, "price"] = "ask"
    text = frame.to_csv(index=False).replace("spare", "extra") + "1,2\n"
    message = refusal(saved(tmp_path, text), drop=["widht"])
    for part in ("two columns named 'extra'", "no column 'widht'", "2 cells", "'ask'"):
        assert part in message


def test_new_rows_get_all_their_problems_too(tmp_path):
    table = loaded(saved(tmp_path, TEXT))
    with pytest.raises(ValueError, match=r"(?s)no column 'price'.*'pink'.*--missing=pink"):
        table.read_inputs(saved(tmp_path, "colour,width\npink,1\n"))
