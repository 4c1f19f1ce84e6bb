"""Size limits of an import. Keep `docs/user/imports.md` consistent with them."""

MEGABYTE = 2**20

MAX_UPLOAD_BYTES = 150 * MEGABYTE
MAX_ROWS = 250_000  # non-empty rows, over all the sheets of one upload
MAX_COLUMNS = 500
MAX_SHEETS = 200  # also limits the members of an archive
MAX_EXPANDED_BYTES = 1024 * MEGABYTE
# Real exports shrink 5 to 40 times when zipped.
MAX_COMPRESSION_RATIO = 250
MAX_MEMORY_BYTES = 2048 * MEGABYTE
MAX_ORDER_ROWS = 1000
MAX_QUANTITY = 1_000_000
