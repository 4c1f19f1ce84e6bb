"""`Listing` reaches the end of a listing whatever totals, page sizes and tokens it is given."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.http.errors import PermanentError, TransientError
from app.platforms.base import OrderReference, WindowTooLargeError
from app.platforms.pagination import Listing, Page, PagingMode

INDEXED_MODES = st.sampled_from([PagingMode.OFFSET, PagingMode.PAGE_NUMBER])


def list_keys(fetch_page, mode, cursor=None, **options):
    listing, keys = Listing(fetch_page=fetch_page, get_key=str, mode=mode, **options), set()
    while True:
        page = listing.fetch_order_page(cursor, OrderReference)
        keys |= {reference.key for reference in page.references}
        if not (cursor := page.cursor):
            return keys


def slice_rows(rows, mode, position, page_size):
    start = position.offset if mode is PagingMode.OFFSET else (position.page_number - 1) * page_size
    return rows[start : start + page_size]


@given(INDEXED_MODES, st.integers(0, 40), st.integers(1, 12), st.none() | st.integers(0, 60))
def test_it_reads_every_row_whatever_the_total_and_page_size(mode, row_count, page_size, total):
    rows = list(range(row_count))

    def fetch_page(position):
        return Page(slice_rows(rows, mode, position, page_size), total)

    assert list_keys(fetch_page, mode) == set(rows)


@given(INDEXED_MODES, st.integers(0, 40), st.lists(st.sets(st.integers(0, 39), max_size=6)))
def test_it_skips_no_row_when_others_leave_the_listing(mode, row_count, removals):
    rows = list(range(row_count))

    def fetch_page(position):
        page = Page(slice_rows(rows, mode, position, 5), len(rows))
        removed = removals.pop() if removals and page.rows else ()
        rows[:] = [row for row in rows if row not in removed]
        return page

    assert list_keys(fetch_page, mode) >= set(rows)


@given(st.integers(0, 20), st.integers(1, 20), st.booleans())
def test_it_detects_a_token_cycle_of_any_length(prefix_length, cycle_length, has_rows):
    def fetch_page(position):
        assert position.request_count < 4 * (prefix_length + cycle_length)
        index = int(position.token or 0)
        next_index = index + 1 if index + 1 < prefix_length + cycle_length else prefix_length
        return Page([index] * has_rows, next_token=str(next_index), has_more=True)

    with pytest.raises(PermanentError, match="pagination_cycle"):
        list_keys(fetch_page, PagingMode.TOKEN)


def test_it_follows_a_token_although_has_more_is_false():
    def fetch_page(position):
        index = int(position.token or 0)
        return Page([index] * (index < 3), next_token=str(index + 1))

    assert list_keys(fetch_page, PagingMode.TOKEN) == {0, 1, 2}


def test_has_more_without_a_token_is_an_error():
    with pytest.raises(TransientError, match="pagination_token_missing"):
        list_keys(lambda position: Page([1], has_more=True), PagingMode.TOKEN)


def test_a_repeated_page_ends_the_listing_only_if_the_total_agrees():
    assert list_keys(lambda position: Page([1, 2], 2), PagingMode.PAGE_NUMBER) == {1, 2}
    with pytest.raises(PermanentError, match="pagination_cycle"):
        list_keys(lambda position: Page([1, 2], 35), PagingMode.PAGE_NUMBER)


def test_it_reads_each_filter_and_restarts_on_an_invalid_cursor():
    def fetch_page(position):
        return Page([] if position.offset else [position.filter])

    keys = list_keys(fetch_page, PagingMode.OFFSET, "any:50:120", filters=("any", "trash"))
    assert keys == {"any", "trash"}


def test_it_requests_nothing_past_max_offset():
    def fetch_page(position):
        assert position.offset < 4
        return Page([position.offset], 1)

    with pytest.raises(WindowTooLargeError):
        list_keys(fetch_page, PagingMode.OFFSET, max_offset=4)


def test_fetch_all_rows_rejects_fewer_rows_than_the_total():
    listing = Listing(
        fetch_page=lambda position: Page([1, 2][position.offset :], 3),
        get_key=str,
        mode=PagingMode.OFFSET,
    )
    with pytest.raises(TransientError, match="catalogue_changed"):
        listing.fetch_all_rows()
