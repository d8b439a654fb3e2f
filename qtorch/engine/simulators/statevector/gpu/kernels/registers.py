"""Move amplitudes between global memory, shared memory and a thread's registers."""

import triton
import triton.language as tl


@triton.jit
def corners(origin: tl.tensor, steps: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """`origin` XOR each combination of the BITS masks that `steps` points to."""
    found = (origin,)
    for bit in tl.static_range(BITS):
        step = tl.load(steps + bit)
        for i in tl.static_range(1 << bit):
            found += (found[i] ^ step,)
    return found


@triton.jit
def _packed(re: tl.tensor, im: tl.tensor) -> tl.tensor:
    """A complex64 number as one word, which moves in one instruction."""
    low = re.to(tl.uint32, bitcast=True).to(tl.uint64)
    high = im.to(tl.uint32, bitcast=True).to(tl.uint64)
    return low | high << 32


@triton.jit
def _unpacked(word: tl.tensor) -> tl.tuple:
    re = word.to(tl.uint32).to(tl.float32, bitcast=True)
    im = (word >> 32).to(tl.uint32).to(tl.float32, bitcast=True)
    return re, im


@triton.jit
def load_amplitude(state: tl.tensor, address: tl.tensor) -> tl.tuple:
    """States bypass the first-level cache, which is left to the tables."""
    if state.dtype.element_ty == tl.float32:
        words = state.to(tl.pointer_type(tl.uint64))
        return _unpacked(tl.load(words + address, cache_modifier=".cg"))
    else:
        return tl.load(state + 2 * address), tl.load(state + 2 * address + 1)


@triton.jit
def store_amplitude(state: tl.tensor, address: tl.tensor, value: tl.tuple, mask: tl.tensor) -> None:
    re, im = value
    if state.dtype.element_ty == tl.float32:
        tl.store(state.to(tl.pointer_type(tl.uint64)) + address, _packed(re, im), mask)
    else:
        tl.store(state + 2 * address, re, mask)
        tl.store(state + 2 * address + 1, im, mask)


@triton.jit
def stacked(vectors: tl.tuple, BITS: tl.constexpr) -> tl.tensor:
    """2**BITS vectors (threads,) as one matrix (2**BITS, threads). This compiles to nothing."""
    for _ in tl.static_range(BITS):
        joined = ()
        for i in tl.static_range(len(vectors) // 2):
            joined += (tl.join(vectors[i], vectors[i + len(vectors) // 2]),)
        vectors = joined
    return vectors[0].reshape(vectors[0].numel >> BITS, 1 << BITS).trans()


@triton.jit
def unstacked(matrix: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """The inverse of `stacked`."""
    THREADS: tl.constexpr = matrix.shape[1]
    parts = (matrix.trans(),)
    for level in tl.static_range(BITS):
        evens = ()
        odds = ()
        for i in tl.static_range(len(parts)):
            if level == BITS - 1:
                even, odd = tl.split(parts[i])
            else:
                even, odd = tl.split(parts[i].reshape(THREADS, 1 << (BITS - 1 - level), 2))
            evens += (even,)
            odds += (odd,)
        parts = evens + odds
    return parts


@triton.jit
def _flat(vectors: tl.tuple, BITS: tl.constexpr) -> tl.tensor:
    """The vectors one after another. One operation on this compiles far faster than one on each."""
    return stacked(vectors, BITS).reshape(vectors[0].numel << BITS)


@triton.jit
def _flat_amplitudes(values: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    re = ()
    im = ()
    for i in tl.static_range(1 << BITS):
        re += (values[i][0],)
        im += (values[i][1],)
    return _flat(re, BITS), _flat(im, BITS)


@triton.jit
def _in_registers(flat: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    """The inverse of `_flat_amplitudes`."""
    THREADS: tl.constexpr = flat[0].numel >> BITS
    re = unstacked(flat[0].reshape(1 << BITS, THREADS), BITS)
    im = unstacked(flat[1].reshape(1 << BITS, THREADS), BITS)
    values = ()
    for i in tl.static_range(1 << BITS):
        values += ((re[i], im[i]),)
    return values


@triton.jit
def load_all(state: tl.tensor, addresses: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    return _in_registers(load_amplitude(state, _flat(addresses, BITS)), BITS)


@triton.jit
def store_all(
    state: tl.tensor,
    addresses: tl.tuple,
    values: tl.tuple,
    factor: tl.tensor,
    mask: tl.tensor,
    BITS: tl.constexpr,
) -> None:
    """Store the amplitudes times `factor`. It and the mask have one element per thread."""
    scaled = ()
    masks = ()
    for i in tl.static_range(1 << BITS):
        scaled += ((factor * values[i][0], factor * values[i][1]),)
        masks += (mask,)
    flat = _flat_amplitudes(scaled, BITS)
    store_amplitude(state, _flat(addresses, BITS), flat, _flat(masks, BITS))


@triton.jit
def exchanged(values: tl.tuple, places: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    """Write the amplitudes to shared memory, one register after another, and read `places` back."""
    re, im = _flat_amplitudes(values, BITS)
    wanted = _flat(places, BITS)
    if re.dtype == tl.float32:
        return _in_registers(_unpacked(tl.gather(_packed(re, im), wanted, 0)), BITS)
    else:
        return _in_registers((tl.gather(re, wanted, 0), tl.gather(im, wanted, 0)), BITS)
