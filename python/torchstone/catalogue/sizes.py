"""Every ladder of sizes that calls climb. Sizes are in the labels of subcases, so a released one stays."""

#: Lengths around every vector width and small tile.
TAILS = (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)
#: Lengths on both sides of each power of two at which kernels change their strategy.
THRESHOLDS = tuple(2**power + step for power in range(8, 17) for step in (-1, 0, 1))
#: Both: for the dimension along which a kernel works.
LENGTHS = (*TAILS, *THRESHOLDS)
#: Odd widths that fall between the thresholds, where a kernel's last tile is partly filled.
BETWEEN = (97, 193, 385, 577, 769, 895, 1001, 1537, 3001, 6145, 12289)

# Shorter ladders, for calls that cost more or kernels that vary less.
MAIN_THRESHOLDS = (255, 256, 257, 1025, 4097)
PRODUCT_THRESHOLDS = (257, 1024, 4099, 65537)
#: For an operator that is usually made of other kernels; and for a view, which moves no data.
COMPOSITE, VIEW = (1, 2, 7, 16, 33, 64, 129, 256, 1025, 4097, 65537), (1, 33, 32769)
#: Just past the powers of two, where a reduction in blocks fails.
REDUCED = (1, 2, 7, 8, 15, 17, 32, 33, 63, 65, 127, 129, 256, 257, 1023, 1025, 4097)

#: Sides of square matrices, around the tiles of a kernel that works in two dimensions.
SIDES = (2, 15, 16, 17, 32, 33, 65, 257)
#: Orders of matrices at which libraries leave their small kernels, and begin to work in blocks.
ORDERS = (0, 1, 2, 3, 4, 8, 9, 16, 17, 32, 33, 65)
#: Numbers of tensors. Kernels take them in batches, whose size a device's argument buffer limits.
LIST_LENGTHS = (9, 33, 65, 129, 257)
#: Around the tiles of fused attention. 192 is half a tile of 128 past a whole one.
SEQUENCES = (1, 2, *TAILS[4:], 192, 257)
HEAD_WIDTHS = (1, 3, 7, 9, 16, 24, 32, 33, 64, 72, 80, 96, 128, 256, 257)
#: Radices, their powers and products, and primes for Rader's and Bluestein's algorithms.
SHORT_FFTS = tuple(sorted({*TAILS, 4, 6, 11, 12, 13, 25, 27, 49, 100, 121, 210, 256, 257}))
MEDIUM_FFTS, LONG_FFTS = (511, 512, 1000, 1024, 1025, 2048, 2187, 4096, 4099), (16385, 65536, 65537)

#: One shape of each rank from 0 to 8.
RANKS = tuple((3, 2, 1, 2, 3, 2, 2, 3)[8 - rank :] for rank in range(9))
EMPTY = ((0,), (0, 3), (3, 0), (2, 0, 3))
#: Long elementwise operands repeat with this prime period, so an oracle need evaluate only one.
PERIOD = 251
