import pytest

from tests.node import RunningNode
from tests.plugins.eclipse import Eclipse
from tests.plugins.raystation import RayStation
from tests.plugins.scenario import ORIGIN_MM, Scenario
from tests.synthetic import make_series


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    """Without rules: a plugin needs only the CT."""
    with RunningNode(tmp_path_factory.mktemp("node"), rules={}) as running:
        yield running


@pytest.fixture(scope="package")
def series(node):
    """One scan head first and one feet first, with slices from z = -21.5 to 11.5 mm."""
    z_mm = [-21.5 + 3 * index for index in range(12)]
    held = {}
    for position, order in (("HFS", z_mm), ("FFS", z_mm[::-1])):
        images = make_series(z_mm=order, origin_mm=ORIGIN_MM, position=position)
        node.send(images)
        held[position] = images[0], order
    for image, _ in held.values():
        node.wait_for_state(image.SeriesInstanceUID, "unmatched")
    return held


@pytest.fixture
def position():
    return "HFS"


@pytest.fixture
def scenario(node, series, position):
    image, z_mm = series[position]
    uids = image.SeriesInstanceUID, image.FrameOfReferenceUID
    return Scenario(node.url, node.token("Plugin", "editor"), image.PatientID, *uids, z_mm)


@pytest.fixture(scope="package")
def eclipse(tmp_path_factory, program):
    return Eclipse(tmp_path_factory.mktemp("eclipse"), program("mcs"), program("mono"))


@pytest.fixture
def raystation():
    return RayStation()


@pytest.fixture(params=["raystation", "eclipse"])
def plugin(request):
    return request.getfixturevalue(request.param)
