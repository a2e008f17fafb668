"""How the inner loops are compiled."""

from numba import njit

# Without reference counts, which would cost more than the work on a short text. Such a kernel cannot allocate.
# Inlining is left to LLVM: with `inline="always"` nested, Numba 0.68 gave a hash function the wrong constants.
kernel = njit(cache=True, _nrt=False, error_model="numpy")
