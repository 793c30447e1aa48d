"""Direct-mapped hash tables, from feature keys to row ids and int8 embeddings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.embedding import (
    ROW_BITS,
    compute_slot_index,
    lookup_row_ids,
    sum_embeddings,
)
from diachro_fast.kernels.intrinsics import EMBEDDING_DIM

Slots = NDArray[np.uint32]
"""Shape (slots,). See `ROW_BITS`."""
ROW_MASK = np.uint32((1 << ROW_BITS) - 1)


def select_slot_owners(
    keys: NDArray[np.uint32], priorities: NDArray[np.float32], slot_count: int
) -> NDArray[np.int64]:
    """Return, for each slot, the index of its first key of highest priority, or else -1.

    `keys` and `priorities` have the same shape. A key whose priority is not positive gets no slot.
    """
    slot_indices = compute_slot_index(keys, slot_count)
    max_priorities = np.zeros(slot_count, np.float32)
    np.maximum.at(max_priorities, slot_indices, priorities)
    best_indices = np.flatnonzero((priorities == max_priorities[slot_indices]) & (priorities > 0))
    owners = np.full(slot_count, len(keys))
    np.minimum.at(owners, slot_indices[best_indices], best_indices)
    return np.where(owners < len(keys), owners, -1)


def build_slots(
    keys: NDArray[np.uint32],
    row_ids: NDArray[np.integer],
    priorities: NDArray[np.number],
    slot_count: int,
) -> Slots:
    """Return `slot_count` slots that map `keys` to `row_ids`. `priorities` resolve collisions."""
    owners = select_slot_owners(keys, priorities.astype(np.float32), slot_count)
    values = keys << np.uint32(ROW_BITS) | row_ids.astype(np.uint32)
    return np.append(values, np.uint32(0))[owners]


def find_row_ids(
    slots: Slots, keys: NDArray[np.uint32], overwrite: bool = False
) -> NDArray[np.uint32]:
    """Return the row id of each of `keys`, or 0 if it is absent. `overwrite` reuses `keys`."""
    row_ids = keys if overwrite else np.empty(len(keys), np.uint32)
    lookup_row_ids(slots, keys, row_ids)
    return row_ids


@dataclass(eq=False)
class EmbeddingTable:
    """Quantized embeddings of hashed features.

    Similar features share a row, so that each costs only its 4-byte slot.

    Attributes:
        slots: The map from keys to row ids.
        rows: Shape (rows, EMBEDDING_DIM). Row 0 is all zeros.

    Raises:
        ValueError: If a dtype, a shape or a row id is invalid. The kernels check no bounds.
    """

    slots: Slots
    rows: NDArray[np.int8]

    def __post_init__(self) -> None:
        if self.slots.dtype != np.uint32:
            raise ValueError(f"slots must be uint32, got {self.slots.dtype}")
        if self.rows.dtype != np.int8 or self.rows.shape[1:] != (EMBEDDING_DIM,):
            raise ValueError(
                f"rows must be int8 with shape (n, {EMBEDDING_DIM}), "
                f"got {self.rows.dtype} {self.rows.shape}"
            )
        if (max_row_id := (self.slots & ROW_MASK).max()) >= len(self.rows):
            raise ValueError(f"slots has row id {max_row_id}, but there are {len(self.rows)} rows")

    def sum_rows(
        self,
        row_ids: NDArray[np.uint32],
        offsets: NDArray[np.int64],
        word_counts: NDArray[np.int64],
        max_segments: int,
    ) -> NDArray[np.float32]:
        """Sum the rows of each segment of each text.

        Args:
            row_ids: Shape (features,).
            offsets: Shape (texts + 1,). Offsets into `row_ids`.
            word_counts: Shape (texts,). They set each text's number of segments.
            max_segments: 1 to sum each text whole.

        Returns:
            Shape (texts, max_segments, EMBEDDING_DIM). Unused segments are uninitialized.
        """
        sums = np.empty((len(word_counts), max_segments, EMBEDDING_DIM), np.float32)
        sum_embeddings(self.rows, row_ids, offsets, word_counts, sums)
        return sums
