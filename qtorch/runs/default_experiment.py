"""`data=table` alone means `experiment=table`, which Hydra's list of defaults cannot express."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from qtorch.runs.arguments import key_of


def added_to(arguments: Sequence[str]) -> list[str]:
    """A folder that was started as `hybrid_digits`, as in release 0.1.0, goes on as that."""
    given = {key_of(argument): argument for argument in arguments}
    if given.get("data") != "data=table" or "experiment" in given:
        return list(arguments)
    places = [given[key] for key in ("hydra.run.dir", "hydra.sweep.dir") if key in given]
    for override in OverridesParser.create().parse_overrides(places):
        folder = Path(str(override.value()))
        for stored in (folder / "config.yaml", folder / "0" / "config.yaml"):
            if stored.is_file() and b"\nname: hybrid_digits\n" in b"\n" + stored.read_bytes():
                return list(arguments)
    place = arguments.index("data=table")  # Hydra wants its overrides side by side
    return [*arguments[:place], "experiment=table", *arguments[place:]]
