"""AIACE for RayStation: correct the current examination's ROIs by clicking.

Run it to open them in the node's editor; those that you accept there are written back.

To stay in RayStation, first place a POI where an ROI's boundary should be, and name it
"AIACE " and the ROI's name. "AIACE+ " marks a point that belongs inside, "AIACE- " outside.

RayStation counts in centimetres and the node in millimetres, both along the DICOM patient axes.
Needs CPython 3.6 or newer, and no packages.
"""

import collections
import contextlib
import getpass
import http.client
import json
import os
import time
import urllib.error
import urllib.request
import webbrowser

import connect

NODE_URL = ""  # such as "https://aiace.hospital.example"
TOKEN = ""  # from: aiace-node token create raystation

MM_PER_CM = 10
SAME_SLICE_MM = 0.1
PATIENCE_S = 300  # how long the node may be away, say to restart, while someone is editing
CLICK_KINDS = {"AIACE": "boundary", "AIACE+": "inside", "AIACE-": "outside"}

Identity = collections.namedtuple("Identity", "patient_id series_uid frame_of_reference_uid")


class Stop(Exception):
    """Its message is for the user."""


class Unreachable(Stop):
    pass


# The node


def call(method, path, body=None):
    request = urllib.request.Request(
        NODE_URL.rstrip("/") + "/api/v1" + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
        method=method,
    )
    request.add_unredirected_header("Authorization", "Bearer " + TOKEN.strip())
    # Patients' data does not go through the workstation's web proxy.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=60) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        raise refusal(error, path) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise Unreachable(f"The node at {NODE_URL} cannot be reached: {cause}.") from None


def refusal(error, path):
    try:
        detail = json.loads(error.read())["detail"]
    except (ValueError, KeyError):
        return Unreachable(f"The node at {NODE_URL} cannot be reached: HTTP {error.code}.")
    if error.code == 404 and path.startswith("/series/"):
        return Stop("The node does not hold this CT. Send it there, then run this again.")
    if error.code == 401:
        return Stop("The node does not accept this script's token. Ask for a new one.")
    return Stop(f"The node refused: {detail}")


def wait_for_decision(path):
    last_heard = time.monotonic()
    while True:
        try:
            answer = call("GET", path + "?wait_s=20")
        except Unreachable:
            if time.monotonic() - last_heard > PATIENCE_S:
                raise
            time.sleep(1)
            continue
        if answer["state"] != "open":
            return answer
        last_heard = time.monotonic()


# RayStation


class Examination:
    """The current examination and its ROIs, in millimetres."""

    def __init__(self):
        try:
            patient = connect.get_current("Patient")
            self.model = connect.get_current("Case").PatientModel
            self.exam = connect.get_current("Examination")
        except Exception:
            raise Stop("Open a patient and a CT first.") from None
        self.identity = Identity(
            patient.PatientID.strip(),
            self.exam.Series[0].ImportedDicomUID,
            self.exam.EquipmentInfo.FrameOfReference,
        )
        self.structure_set = self.model.StructureSets[self.exam.Name]

    def confirm(self, answer):
        """Stop unless the node's answer is about this very patient and scan."""
        words = Identity("patient", "CT series", "frame of reference")
        for key, own, word in zip(Identity._fields, self.identity, words):  # noqa: B905
            if answer[key] != own:
                raise Stop(f"The {word} here is not the same as on the node.")

    def names(self):
        return [roi.Name for roi in self.model.RegionsOfInterest]

    def obstacle(self, name):
        """Why this ROI may not be written, if so."""
        for approved in getattr(self.structure_set, "ApprovedStructureSets", ()):
            if any(geometry.OfRoi.Name == name for geometry in approved.ApprovedRoiStructures):
                return "it is approved"
        if not self.structure_set.RoiGeometries[name].IsRoiGeometryEditable():
            return "it is approved or locked"
        if self.model.RegionsOfInterest[name].DerivedRoiExpression is not None:
            return "it is derived from other ROIs"
        return None

    def color(self, name):
        color = self.model.RegionsOfInterest[name].Color
        return [int(color.R), int(color.G), int(color.B)]

    def read(self, name):
        geometry = self.structure_set.RoiGeometries[name]
        if not geometry.HasContours():
            return []
        if not hasattr(geometry.PrimaryShape, "Contours"):
            return self._read_through_copy(name)
        return [[to_mm(point) for point in loop] for loop in geometry.PrimaryShape.Contours]

    def _read_through_copy(self, name):
        """Turning voxels or a mesh into contours changes the ROI, which nobody has asked for."""
        spare = self.model.GetUniqueRoiName(DesiredName="AIACE copy")
        copy = self.model.CreateRoi(Name=spare, Color="White", Type="Undefined")
        try:
            sides = ("Superior", "Inferior", "Anterior", "Posterior", "Right", "Left")
            copy.CreateMarginGeometry(
                Examination=self.exam,
                SourceRoiName=name,
                MarginSettings=dict(dict.fromkeys(sides, 0), Type="Expand"),
            )
            self.structure_set.RoiGeometries[spare].SetRepresentation(Representation="Contours")
            return self.read(spare)
        finally:
            copy.DeleteRoi()

    def create(self, name, color):
        self.model.CreateRoi(Name=name, Color="#" + bytes(color).hex(), Type="Organ")

    def write(self, name, polygons):
        """Replace all of the ROI's slices. Nested polygons are holes."""
        geometry = self.structure_set.RoiGeometries[name]
        if not polygons:
            if geometry.HasContours():
                geometry.DeleteGeometry()
            return
        if not geometry.HasContours():
            # An empty ROI has no shape to assign to.
            self.model.RegionsOfInterest[name].CreateBoxGeometry(
                Size={"x": 2, "y": 2, "z": 2}, Examination=self.exam, Center=to_cm(polygons[0][0])
            )
        geometry.SetRepresentation(Representation="Contours")
        geometry.PrimaryShape.Contours = [[to_cm(point) for point in loop] for loop in polygons]

    def click_points(self):
        """The places of the POIs that are named as clicks."""
        return {
            poi.OfPoi.Name: to_mm(poi.Point)
            for poi in self.structure_set.PoiGeometries
            if poi.OfPoi.Name.partition(" ")[0].upper() in CLICK_KINDS
            # One that has not been placed has no point, or one at the end of the number range.
            and poi.Point is not None
            and abs(poi.Point["x"]) < 1e4
        }


def to_mm(point):
    return [point[axis] * MM_PER_CM for axis in "xyz"]


def to_cm(point):
    return {axis: point[index] / MM_PER_CM for index, axis in enumerate("xyz")}


def observer():
    return "\\".join(filter(None, [os.environ.get("USERDOMAIN"), getpass.getuser()]))


# Editing in the browser


def hand_over(exam):
    sent = {name: exam.read(name) for name in exam.names()}
    structures = [
        {
            "name": name,
            "color": exam.color(name),
            "locked": exam.obstacle(name) is not None,
            "contours": polygons,
        }
        for name, polygons in sent.items()
    ]
    body = dict(exam.identity._asdict(), observer=observer(), structures=structures)
    handover = call("POST", "/handovers", body)
    path = "/handovers/" + handover["id"]
    try:
        if not webbrowser.open(NODE_URL.rstrip("/") + handover["path"]):
            raise Stop("No web browser could be opened.")
        answer = wait_for_decision(path)
    except BaseException:
        with contextlib.suppress(Stop):
            call("DELETE", path)
        raise
    if answer["state"] != "accepted":
        return f"Nothing was changed: the edit was {answer['state']}. {answer['reason']}"
    exam = Examination()
    exam.confirm(answer)
    with connect.CompositeAction("AIACE"):
        lines = [take_back(exam, structure, sent) for structure in answer["structures"]]
    return "\n".join(lines) or "Accepted without edits, so nothing was changed."


def take_back(exam, structure, sent):
    name = structure["name"]
    if structure["added"]:
        taken = name.lower() in [other.lower() for other in exam.names()]
        obstacle = "an ROI of that name has been made meanwhile" if taken else None
    elif name not in exam.names():
        obstacle = "it has been deleted or renamed meanwhile"
    else:
        obstacle = exam.obstacle(name)
        if not obstacle and exam.read(name) != sent.get(name):
            obstacle = "it has been changed in RayStation meanwhile"
    if obstacle:
        return f"{name}: NOT written, because {obstacle}."
    if structure["added"]:
        exam.create(name, structure["color"])
    exam.write(name, [contour["points"] for contour in structure["contours"]])
    return f"{name}: written. Review it, then save."


# Clicking with POIs


def follow_points(exam, series):
    """Each POI that is new or has moved is one click. It ends when none has."""
    used = {}
    clicks = collections.defaultdict(list)
    while True:
        moved = {poi: at for poi, at in exam.click_points().items() if at != used.get(poi)}
        if not moved:
            break
        for poi, point in moved.items():
            apply_click(exam, series["z_mm"], poi, point, clicks)
        used.update(moved)
        connect.await_user_input(
            "The contour has followed. For another click, move the POI and continue. "
            "To finish, continue without moving it."
        )
        exam = Examination()
        exam.confirm(series)
    # Left behind, they would be taken for clicks the next time.
    for poi in exam.click_points():
        exam.model.PointsOfInterest[poi].DeleteRoi()
    return "Finished. Review the contours, then save."


def apply_click(exam, slices_mm, poi, point, clicks):
    prefix, _, wanted = poi.partition(" ")
    name = next((name for name in exam.names() if name.lower() == wanted.strip().lower()), None)
    if name is None:
        raise Stop(f'There is no ROI "{wanted}". Name the POI "{prefix} " and an ROI\'s name.')
    if exam.obstacle(name):
        raise Stop(f"{name} cannot be edited, because {exam.obstacle(name)}.")
    z = min(slices_mm, key=lambda z: abs(z - point[2]))
    if z in (slices_mm[0], slices_mm[-1]) and abs(z - point[2]) > (slices_mm[1] - slices_mm[0]) / 2:
        raise Stop(f'The POI "{poi}" is beyond the ends of the CT.')
    here, elsewhere = [], []
    for polygon in exam.read(name):
        (here if abs(polygon[0][2] - z) <= SAME_SLICE_MM else elsewhere).append(polygon)
    clicks[name, z].append({"point": [*point[:2], z], "kind": CLICK_KINDS[prefix.upper()]})
    body = {
        "series_uid": exam.identity.series_uid,
        "structure": name,
        "contours": here,
        "clicks": clicks[name, z],
        "observer": observer(),
    }
    (edited,) = call("POST", "/edit", body)["slices"]
    with connect.CompositeAction("AIACE click"):
        exam.write(name, sorted(elsewhere + edited["contours"], key=lambda loop: loop[0][2]))


def main():
    try:
        if not (NODE_URL and TOKEN):
            raise Stop("Enter NODE_URL and TOKEN at the top of this script.")
        exam = Examination()
        series = call("GET", f"/series/{exam.identity.series_uid}")
        exam.confirm(series)
        message = follow_points(exam, series) if exam.click_points() else hand_over(exam)
    except Stop as stop:
        message = f"AIACE stopped. {stop}"
    connect.await_user_input(message)


if __name__ == "__main__":
    main()
