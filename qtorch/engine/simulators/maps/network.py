"""A sequence of maps, and how neighbours are multiplied into one."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from qtorch.engine.compile.operations import Wires

Bits = tuple[int, ...]  # of the state's index, in which bit 0 is the most significant


class Map(NamedTuple):
    """The matrix `tables[table][:, number]` on these wires."""

    wires: Wires
    table: int
    number: int


class Product(NamedTuple):
    """A map, with others on some of its wires that act just before and after it, in order."""

    core: Map
    before: list["Product"]
    after: list["Product"]


class Network:
    """Maps on a state with an axis for each wire. If `from_zero`, that starts as (1, 0, 0, ...).

    A complex state has axes of 2 entries, and a last one for the real and imaginary parts; its
    matrices must be complex ones in real form. Any other state has axes of 4. Of each axis, the
    output has as many leading entries as `read` says: 1, 2 or all.
    """

    def __init__(
        self,
        n_wires: int,
        maps: Iterable[Map],
        is_complex: bool,
        from_zero: bool,
        read: Sequence[int] | None = None,
    ) -> None:
        self.n_wires = n_wires
        self.maps = list(maps)
        self.is_complex = is_complex
        self.from_zero = from_zero
        self.shape = (2,) * (n_wires + 1) if is_complex else (4,) * n_wires
        self.read = self.shape if read is None else tuple(read)
        self.n_bits = n_wires + 1 if is_complex else 2 * n_wires
        self.widest = max((len(self.bits_of(own.wires)) for own in self.maps), default=0)  # in bits
        self.read_bits = tuple(
            bit
            for axis, size in enumerate(self.read)
            for place, bit in enumerate(self._bits_of_axis(axis))
            if self.shape[axis] >> place <= size
        )
        self.plans: dict[Hashable, Any] = {}  # each back end's, made on first use

    def axes_of(self, wires: Wires) -> Wires:
        return (*wires, self.n_wires) if self.is_complex else wires

    def bits_of(self, wires: Wires) -> Bits:
        return tuple(bit for axis in self.axes_of(wires) for bit in self._bits_of_axis(axis))

    def _bits_of_axis(self, axis: int) -> Bits:
        return (axis,) if self.is_complex else (2 * axis, 2 * axis + 1)

    def products(self, max_bits: int) -> list[Product]:
        """The maps, in as few products as can be. One on more than `max_bits` stays alone.

        One-wire maps wait, and join the next wider one, or else the one before them.
        """
        products: list[Product] = []
        waiting: dict[int, Product] = {}
        latest: dict[int, int] = {}  # for each wire, the place of its last product

        def may_grow(product: Product) -> bool:
            return len(self.bits_of(product.core.wires)) <= max_bits

        def append(product: Product) -> None:
            places = {latest.get(wire) for wire in product.core.wires}
            place = places.pop() if len(places) == 1 else None
            if place is not None and may_grow(products[place]):
                host = products[place]
                host.after.extend([*product.before, Product(product.core, [], []), *product.after])
            else:
                latest.update(dict.fromkeys(product.core.wires, len(products)))
                products.append(product)

        def release(chain: Product) -> None:
            """A chain on one wire is multiplied out before it meets a larger matrix."""
            place = latest.get(chain.core.wires[0])
            if place is not None and may_grow(products[place]):
                products[place].after.append(chain)
            else:
                append(chain)

        for own in self.maps:
            product = Product(own, [], [])
            if len(own.wires) == 1:
                chain = waiting.setdefault(own.wires[0], product)
                if chain is not product:
                    chain.after.append(product)
                continue
            for chain in [waiting.pop(wire) for wire in own.wires if wire in waiting]:
                if may_grow(product):
                    product.before.append(chain)
                else:
                    release(chain)
            append(product)
        for chain in waiting.values():
            release(chain)
        return products
