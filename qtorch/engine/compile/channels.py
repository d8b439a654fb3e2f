"""Steps that are no gates: channels, and the places where a layer's noise acts."""

from typing import NamedTuple

from qtorch.engine.compile.operations import Wires

KRAUS, RESET, DEPHASE = "kraus", "reset", "dephase"
MEASURE, READOUT = "measure", "readout"


class Channel(NamedTuple):
    """A step that can make a pure state mixed, and so needs a density matrix.

    KRAUS is rho -> sum_j K_j rho K_j^H. As a dense gate does, it takes the next of the inputs'
    matrices: its m operators one above the other, (rows, m * 2**k, 2**k). RESET puts one wire in
    |0>, and DEPHASE measures one wire in Z and forgets the outcome. Noise follows only a RESET.
    """

    name: str
    wires: Wires


class NoiseSite(NamedTuple):
    """The noise that a device has for the operation `name`. Without noise it does nothing.

    Each gate has a site of its own, unless `NOISELESS` follows it. Sites are written out where the
    steps differ from what a device would run, as under deferred measurement:

    - MEASURE is the noise on a wire just before it is measured.
    - READOUT flips a wire that holds a measured bit, by the readout error of the wire in `labels`.
      Reading that wire at the end adds no second error.
    """

    name: str
    wires: Wires  # the bits first
    n_bits: int = 0  # the noise acts only where these wires, which hold measured bits, are all 1
    labels: Wires = ()  # the circuit's own numbers for the other wires, if they differ


NOISELESS = NoiseSite("", ())


class Fault(NamedTuple):
    """One channel of the layer's noise. `Hardware` puts these in place of the sites."""

    source: tuple[str, Wires]  # which channel of the noise model, and the device's wires
    wires: Wires  # the bits first
    n_bits: int = 0
    keeps_z: bool = True  # whether, run backwards, it turns no I or Z into an X or a Y
