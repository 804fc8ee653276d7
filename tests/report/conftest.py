from contextlib import nullcontext

import pytest

from support import without_rendering


@pytest.fixture(autouse=True)
def _render_only_where_marked(request):
    """Leave the files of figures empty, unless the test is marked `figures`."""
    with nullcontext() if request.node.get_closest_marker("figures") else without_rendering():
        yield
