import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import (
    BasicTextSRStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    RLELossless,
)

from aiace_node.dicom.elements import DicomError, NotDicomError, TruncatedError
from aiace_node.dicom.header import ImageHeader, read_header
from aiace_node.dicom.pixels import same_content
from aiace_node.dicom.series import check_series
from tests.dicom.damage import damaged
from tests.synthetic import make_series, phantom, to_bytes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def one_slice(**options):
    return make_series(phantom(1, 6, 8), **options)[0]


def test_a_header_survives_json():
    header = read_header(to_bytes(one_slice(PixelPaddingValue=5)))
    assert ImageHeader.from_json(header.to_json()) == header
    assert (header.patient_name, header.protocol_name) == ("Test^Phantom", "Head and neck")


def test_a_file_gives_the_same_header_as_its_bytes(tmp_path):
    data = to_bytes(one_slice())
    (tmp_path / "image").write_bytes(data)
    assert read_header(tmp_path / "image") == read_header(data)


def test_no_protocol_name():
    assert read_header(to_bytes(one_slice(ProtocolName=None))).protocol_name == ""


@pytest.mark.parametrize("keyword", ["SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"])
@pytest.mark.parametrize("uid", ["../x", "..", "1.2/3", "1." + "2" * 64])
def test_a_uid_that_is_no_uid_is_refused(keyword, uid):
    with pytest.raises(DicomError, match=keyword):
        read_header(to_bytes(one_slice(**{keyword: uid})))


def test_a_uid_with_leading_zeros_is_accepted():
    assert (
        read_header(to_bytes(one_slice(SOPInstanceUID="1.02.003"))).sop_instance_uid == "1.02.003"
    )


def test_localizers_and_reports_are_read_but_are_not_slices():
    scout = one_slice(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], ImagePositionPatient=None)
    report = one_slice(SOPClassUID=BasicTextSRStorage, PixelData=None)
    for dataset in (scout, report):
        header = read_header(to_bytes(dataset))
        assert not header.is_slice
        assert header.series_uid == dataset.SeriesInstanceUID


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless])
def test_a_file_cut_at_any_byte_is_refused(syntax):
    data = to_bytes(one_slice(transfer_syntax=syntax))
    for length in range(len(data)):
        with pytest.raises(DicomError):
            read_header(data[:length])


def test_short_pixel_data_names_its_series():
    dataset = one_slice()
    cut = to_bytes(dataset)[:-2]
    dataset.PixelData = dataset.PixelData[:-16]
    for data in (cut, to_bytes(dataset)):
        with pytest.raises(TruncatedError, match="pixel") as caught:
            read_header(data)
        assert caught.value.series_uid == dataset.SeriesInstanceUID


def test_other_kinds_of_file():
    for data in (b"notes", b"\x89PNG\r\n" + bytes(500), bytes(5000)):
        with pytest.raises(NotDicomError):
            read_header(data)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"ImagePositionPatient": None}, "ImagePositionPatient"),
        ({"PixelSpacing": [0, 1]}, "PixelSpacing"),
        ({"RescaleIntercept": None}, "RescaleIntercept"),
        ({"FrameOfReferenceUID": None}, "FrameOfReferenceUID"),
        ({"Rows": 60000}, "2048"),
        ({"Rows": 3}, "more pixels"),
        ({"SamplesPerPixel": 3}, "greyscale"),
    ],
)
def test_an_unusable_slice_says_why(attributes, cause):
    (problem,) = check_series([read_header(to_bytes(one_slice(**attributes)))])
    assert cause in problem.reason
    assert not problem.releasable


def test_same_content_whatever_the_transfer_syntax():
    dataset = one_slice(position="HFDL")
    first = to_bytes(dataset)
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    dataset.ImageComments = "passed through an archive"
    implicit = to_bytes(dataset)
    assert same_content(read_header(first), first, read_header(implicit), implicit)
    dataset.compress(RLELossless, generate_instance_uid=False)
    again = to_bytes(dataset)
    assert same_content(read_header(first), first, read_header(again), again)


@pytest.mark.parametrize(
    "change",
    [
        {"PatientID": "OTHER"},
        {"PatientName": "Test^Other"},
        {"ImagePositionPatient": [0, 0, 1]},
        {"RescaleIntercept": -1000},
        {"PixelData": bytes(range(96))},
    ],
)
def test_other_content_under_the_same_uid(change):
    dataset = one_slice()
    first = to_bytes(dataset)
    dataset.update(change)
    second = to_bytes(dataset)
    assert not same_content(read_header(second), second, read_header(first), first)
    assert not same_content(read_header(first), first, read_header(second), second)


FILES = [
    to_bytes(one_slice(transfer_syntax=syntax, SpecificCharacterSet="ISO_IR 100"))
    for syntax in (ExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless)
]


@given(st.sampled_from(FILES).flatmap(damaged) | st.binary())
def test_any_bytes_give_a_header_or_a_refusal(data):
    try:
        header = read_header(data)
    except DicomError as error:
        assert str(error)
    else:
        assert ImageHeader.from_json(header.to_json()) == header
        assert check_series([header, read_header(FILES[0])]) or not header.is_slice
